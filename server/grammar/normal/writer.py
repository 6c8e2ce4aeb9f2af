"""Writes a formula as a schema in normal form.

There, a schema is true, false, a `$ref` into the root's `$defs`, an `anyOf`, an `enum` of scalars of one kind, or one
`type` with that type's plain keywords. A string's `allOf` holds only patterns. Every schema but false has a value.
"""

from collections import defaultdict, deque
from typing import Any

from slotwise.server.grammar.normal import scalars
from slotwise.server.grammar.normal.arrays import array
from slotwise.server.grammar.normal.budget import ExhaustedError
from slotwise.server.grammar.normal.objects import ObjectWriter
from slotwise.server.grammar.normal.scalars import Draft
from slotwise.server.grammar.normal.shapes import KINDS, WHOLE, Formula, Shape
from slotwise.server.grammar.normal.solver import Solver

Schema = dict[str, Any]

_MOST_CONTAINERS = 10_000  # llguidance follows references on the stack
_LONGEST_INLINE = 200  # characters


class Writer:
    def __init__(self, solver: Solver, strict: bool) -> None:
        self._solver, self._strict = solver, strict
        self._drafts: dict[Formula, list[Draft]] = {}
        self._of_shape: dict[int, tuple[Shape, list[Draft]]] = {}  # the shape is kept so that its id stays its own
        self._containers = 0
        self._possible: set[int] = set()  # the ids of the drafts that have a value
        self._written: dict[Formula, Schema | bool] = {}
        self._names: dict[int | str, str] = {}
        self._options: dict[int, Schema] = {}
        self._pending: list[tuple[str, Draft]] = []
        self._definitions: Schema = {}
        self.loosened: set[str] = set()

    def write(self, root: Formula) -> Schema | None:
        """None if no value satisfies it."""
        self._explore(root)
        self._find_possible()
        if (schema := self._formula(root)) is False:
            return None
        while self._pending:
            name, draft = self._pending.pop()
            self._definitions[name] = self._filled(draft.schema)
        return ({} if schema is True else schema) | ({"$defs": self._definitions} if self._definitions else {})

    def _explore(self, root: Formula) -> None:
        """Breadth first, so that if the budget runs out, it is the deepest parts that are loosened."""
        pending, seen = deque([root]), set()
        while pending:
            if (formula := pending.popleft()) in self._drafts:
                continue
            with self._solver.budget.reserving():
                shapes = self._solver.shapes(formula)
            try:
                drafts = self._alternatives(shapes)
            except ExhaustedError:
                kinds = {shape.kind for shape in shapes}
                drafts = [Draft({"type": kind}, {formula.keyword}) for kind in KINDS if kind in kinds]
            self._drafts[formula] = drafts
            for draft in drafts:
                if id(draft) not in seen:
                    seen.add(id(draft))
                    pending += [*_formulas(draft.schema), *draft.needs]

    def _alternatives(self, shapes: list[Shape]) -> list[Draft]:
        spend = self._solver.budget.spend
        keys: dict[str, None] = {}
        if len(shapes) > 1 and any(shape.merged for shape in shapes):
            spend(sum(len(shape.properties) for shape in shapes))
            keys = {key: None for shape in shapes for key in shape.properties}
        drafts = []
        for shape in shapes:
            if id(shape) not in self._of_shape:
                spend(len(keys) * shape.merged)
                self._of_shape[id(shape)] = shape, self._drafted(shape, keys)
            drafts += self._of_shape[id(shape)][1]
        spend(max(len(drafts) - len(KINDS), 0))
        return drafts

    def _drafted(self, shape: Shape, keys: dict[str, None]) -> list[Draft]:
        if shape.values is not None:
            drafts = scalars.listed(shape)
        elif shape is WHOLE[shape.kind]:
            drafts = [Draft({"type": shape.kind})]
        elif shape.kind == "string":
            drafts = scalars.string(shape, self._solver.automaton)
        elif shape.kind == "number":
            drafts = scalars.number(shape, self._strict)
        elif self._containers > _MOST_CONTAINERS:
            raise ExhaustedError
        else:
            drafts = (
                array(shape, self._solver) if shape.kind == "array" else ObjectWriter(shape, self._solver).drafts(keys)
            )
            self._containers += len(drafts)
        for draft in drafts:
            draft.loosened |= shape.loosened
        return drafts

    def _find_possible(self) -> None:
        """Start from what needs nothing, so that a schema that requires itself is never reached."""
        owners, waiting = defaultdict(list), defaultdict(list)
        missing: dict[int, int] = {}
        for formula, drafts in self._drafts.items():
            for draft in drafts:
                owners[id(draft)].append(formula)
                if id(draft) not in missing:
                    missing[id(draft)] = len(draft.needs)
                    for need in draft.needs:
                        waiting[need].append(id(draft))
        ready = [draft for draft, count in missing.items() if not count]
        while ready:
            self._possible.add(found := ready.pop())
            for formula in owners[found]:
                for other in waiting.pop(formula, ()):
                    missing[other] -= 1
                    ready += [] if missing[other] else [other]

    def _formula(self, formula: Formula) -> Schema | bool:
        if formula not in self._written:
            drafts = [draft for draft in self._drafts[formula] if id(draft) in self._possible]
            self.loosened.update(keyword for draft in drafts for keyword in draft.loosened)
            options = list({repr(option): option for option in map(self._draft, drafts)}.values())
            if len(options) < 2:
                self._written[formula] = options[0] if options else False
            elif all({"type": kind} in options for kind in KINDS):
                self._written[formula] = True
            else:
                name = f"u{len(self._written)}"
                self._definitions[name] = {"anyOf": options}
                self._written[formula] = {"$ref": f"#/$defs/{name}"}
        return self._written[formula]

    def _draft(self, draft: Draft) -> Schema:
        """A short scalar is written in place. Anything else is defined once."""
        if id(draft) not in self._options:
            key = id(draft) if draft.schema.keys() & {"items", "properties"} else repr(draft.schema)
            if isinstance(key, str) and len(key) <= _LONGEST_INLINE:
                return draft.schema
            if key not in self._names:
                self._names[key] = f"d{len(self._names)}"
                self._pending.append((self._names[key], draft))
            self._options[id(draft)] = {"$ref": f"#/$defs/{self._names[key]}"}
        return self._options[id(draft)]

    def _filled(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._filled(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._filled(item) for item in value]
        return self._formula(value) if isinstance(value, Formula) else value


def _formulas(value: Any) -> list[Formula]:
    if isinstance(value, dict | list):
        return [found for item in (value.values() if isinstance(value, dict) else value) for found in _formulas(item)]
    return [value] if isinstance(value, Formula) else []
