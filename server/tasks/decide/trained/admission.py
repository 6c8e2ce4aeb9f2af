"""Checks a query against what a type of model accepts, and puts options in the order it was trained on."""

from dataclasses import replace
from typing import Any

from slotwise.server.decisions.items import Item
from slotwise.server.decisions.questions import Query, Question, bad_question
from slotwise.server.decisions.traits import Traits
from slotwise.server.errors import RequestError

_ALIASES = {"no": "false", "yes": "true"}


def admit(query: Query, traits: Traits, max_options: int) -> list[Item]:
    """An item for each prompt's worth of question. Two share an id if a choice is asked in both orders."""
    if query.state is None and not traits.null_state:
        raise RequestError("state: must be provided", param="state")
    if query.images and not traits.images:
        raise RequestError("image input is not supported by this type of decision model")
    items = []
    for question in query.questions:
        if question.kind_assumed and not traits.assumes_choice:
            raise bad_question(question.id, "type", "must be one of: choice, score, noul")
        item = Item(question.id, question.kind, _instructions(question, traits), _options(question, traits))
        if len(item.options) > max_options:
            problem = f"has {len(item.options)} options, and this model takes at most {max_options}"
            raise bad_question(question.id, "criteria", problem)
        items.append(item)
        if traits.both_orders and item.kind == "choice" and len(item.options) > 1:
            items.append(replace(item, options=dict(reversed(item.options.items()))))
    return items


def _instructions(question: Question, traits: Traits) -> Any:
    instructions = question.instructions
    if isinstance(instructions, dict) and instructions.get("type") == "input_audio":
        raise bad_question(question.id, "instructions", "spoken questions are not supported")
    if instructions is None:
        return "" if traits.default_instructions else question.id
    return instructions


def _options(question: Question, traits: Traits) -> dict[str, Any]:
    criteria = question.criteria
    if question.kind == "noul":
        return _sides(question, traits)
    if question.kind == "score":
        if not isinstance(criteria, list) or not 1 <= len(criteria) <= traits.max_levels:
            raise bad_question(question.id, "criteria", f"must be an array of 1 to {traits.max_levels} levels")
        return {str(level): description for level, description in enumerate(criteria)}
    if not isinstance(criteria, dict) or not criteria:
        raise bad_question(question.id, "criteria", "must be an object with at least one option")
    return {key: criteria[key] for key in sorted(criteria)} if traits.sorts_choices else criteria


def _sides(question: Question, traits: Traits) -> dict[str, Any]:
    criteria = {} if question.criteria is None else question.criteria
    if not isinstance(criteria, dict):
        raise bad_question(question.id, "criteria", "must be an object")
    if traits.yes_no:
        criteria = {_ALIASES.get(key, key): description for key, description in criteria.items()} | criteria
    for key in criteria:
        if key not in ("true", "false") and not (traits.yes_no and key in _ALIASES):
            raise bad_question(question.id, "criteria", f'may describe only "true" and "false", not "{key}"')
    as_given = traits.noul_order == "as given" and list(criteria) == ["true", "false"]
    sides = ("true", "false") if as_given or traits.noul_order == "true first" else ("false", "true")
    return {side: criteria.get(side) for side in sides}
