"""Seeded schemas over all keywords, and values to try against them."""

KEYS = ("a", "b", "c d")  # values list them in this order, as every schema does
STRINGS = ["", "a", "b", "ab", "ba", "abc", "a.b", ".a", "1", "12", "true", "x-1", "aa", 'q"\\', "é"]
NUMBERS = [-3, -1, 0, 1, 2, 3, 4, 6, 10, 0.5, -1.5, 2.25]
TYPES = ["string", "integer", "number", "boolean", "null", "array", "object"]
PATTERNS = [
    *("a", "^a", "b$", "^[ab]*$", "^a$|^b", "^.{2}$", "^$", "(^|[.])b", "^[0-9]+$", "^[^a]", "^(a|ab)+c?$", " d"),
    *(r"^(?!\.)[a-z.]+$", "^(?=.*b)a", "^(?!.*aa)", "a(?!b)", r"^(a)\1$", "(?<=a)b", r"\bb", "^((?!ab).)*$"),
]
DRAFTS = {
    4: "http://json-schema.org/draft-04/schema#",
    7: "http://json-schema.org/draft-07/schema#",
    2019: "https://json-schema.org/draft/2019-09/schema",
    2020: "https://json-schema.org/draft/2020-12/schema",
}


def value(rng, depth=2):
    kind = rng.randrange(7 if depth else 4)
    if kind == 4:
        return [value(rng, depth - 1) for _ in range(rng.randrange(4))]
    if kind > 4:
        return {key: value(rng, depth - 1) for key in KEYS if rng.random() < 0.5}
    return rng.choice([STRINGS, NUMBERS, NUMBERS[2:5] + STRINGS[1:3], [True, False, None]][kind])


class Maker:
    def __init__(self, rng):
        self.rng, self.draft = rng, rng.choice([4, 7, 2019, 2020, 2020, 2020])

    def tool(self):
        """One parameter, or any keywords at the root. Definitions refer on only from within items and properties."""
        root = {"properties": {"a": self.schema(3)}, "required": ["a"], "additionalProperties": False}
        if self.rng.random() < 0.3:
            root = self.schema(3, "object", boolean=False)
        definitions = {"definitions": {"x": self.schema(2, refers=False, boolean=False)}}
        return {"$schema": DRAFTS[self.draft], **root, **definitions}

    def schema(self, depth, kind=None, refers=True, boolean=True):
        rng = self.rng
        if boolean and self.draft > 4 and rng.random() < 0.06:
            return rng.random() < 0.6
        kind = kind or rng.choice(TYPES)
        schema = {"type": rng.choice([kind, kind, sorted({kind, rng.choice(TYPES)})])} if rng.random() < 0.6 else {}
        makers = self._keywords(depth, kind, refers)
        for make in rng.sample(makers, min(rng.choice([0, 1, 1, 2, 2, 3]), len(makers))):
            schema |= make()
        if "properties" in schema:  # an object that says nothing of other properties would be closed
            schema.setdefault("additionalProperties" if "unevaluatedProperties" not in schema else "title", True)
            schema.pop("title", None)
        return schema

    def _keywords(self, depth, kind, refers):
        rng, draft = self.rng, self.draft

        def inner():
            return self.schema(depth - 1) if depth else {}

        def same():
            return self.schema(depth - 1, kind if rng.random() < 0.7 else None, refers)

        def several(make):
            return [make() for _ in range(rng.randint(1, 3))]

        def keys():
            return [key for key in KEYS if rng.random() < 0.5] or ["a"]

        def count(*names):
            return [
                lambda name=name: {name: rng.choice([0, 1, 1, 2, 3, 2**40 if "max" in name else 1])} for name in names
            ]

        def bound(name):
            number, exclusive = (
                rng.choice([*NUMBERS, 1e30 if name == "maximum" else -(2**63)]),
                f"exclusive{name.title()}",
            )
            return rng.choice([{name: number}, {name: number, exclusive: True} if draft == 4 else {exclusive: number}])

        numeric = [
            lambda: bound("minimum"),
            lambda: bound("maximum"),
            lambda: {"multipleOf": rng.choice([2, 3, 0.5, 1.5])},
        ]
        rest = "items" if draft == 2020 else "additionalItems"
        prefix = "prefixItems" if draft == 2020 else "items"
        own = {
            "integer": numeric,
            "number": numeric,
            "string": [
                *count("minLength", "maxLength"),
                *[lambda: {"pattern": rng.choice(PATTERNS)}] * 2,
                lambda: {"format": rng.choice(["path", "binary"])},
            ],
            "array": [
                *count("minItems", "maxItems"),
                lambda: {"items": inner()},
                lambda: {prefix: several(inner)} | rng.choice([{}, {rest: inner()}]),
                lambda: {"uniqueItems": rng.random() < 0.8},
                *[lambda: {"contains": inner()}] * (draft > 4),
                *[lambda: {"contains": inner()} | rng.choice(count("minContains", "maxContains"))()] * (draft > 7),
                *[lambda: {"unevaluatedItems": inner()}] * (draft == 2020),
            ],
            "object": [
                *count("minProperties", "maxProperties"),
                *[lambda: {"properties": {key: inner() for key in keys()}}] * 3,
                lambda: {"required": keys()},
                lambda: {"additionalProperties": rng.choice([False, inner()])},
                lambda: {"patternProperties": {rng.choice(PATTERNS): inner() for _ in range(rng.randint(1, 2))}},
                *[lambda: {"propertyNames": self.schema(0, "string")}] * (draft > 4),
                lambda: {"dependencies" if draft < 2019 else "dependentRequired": {rng.choice(KEYS): keys()}},
                *[lambda: {"dependencies" if draft < 2019 else "dependentSchemas": {"b": same()}}] * (depth > 0),
                *[lambda: {"unevaluatedProperties": rng.choice([False, inner()])}] * (draft == 2020),
            ],
        }.get(kind, [])
        common = [lambda: {"enum": [value(rng, 1) for _ in range(6)]}]
        common += [lambda: {"const": value(rng, 1)}] * (draft > 4 and rng.random() < 0.4)
        common += [lambda: {"$ref": "#/definitions/x"}] * refers
        if depth:
            common += [lambda name=name: {name: several(same)} for name in ("allOf", "anyOf", "oneOf")]
            common += [lambda: {"not": same()}]
            common += [lambda: {"if": same(), "then": same()} | rng.choice([{}, {"else": same()}])] * (draft > 4)
        return own * 2 + common
