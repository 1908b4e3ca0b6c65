"""Makes random schemas, and random values that are often valid by them."""

NAMES = ["a", "ab", "name", "é", 'q"', "the", "a/b", ""]
NUMBERS = [0, 1, -1, 7, 10, 99, 100, -25, 0.5, -0.25, 0.1, 12.75, 1e-7, 1e21, 2**53 + 1, 0.3]
STRINGS = ["", "a", "ab", "abc", "é", "😀a", 'a"\\', "a\nb", "12", "Ab1", "a" * 45]
PATTERNS = [
    "^a*$",
    "b",
    "^[a-c]{2,4}$",
    "^\\d+$",
    "^(ab)+$",
    "^[a-z]",
    "[^a]$",
    "^(?!a).",
    "^.{0,3}$",
]
FORMATS = {"date": "2024-02-29", "ipv4": "10.0.255.1", "email": "a@b.com", "ipv6": "fe80::1"}
CONSTANTS = [None, True, False, *NUMBERS, *STRINGS, [], [1, "a"], {"a": 1}, {}]


def some(rng, chance, **options):
    return {key: make() for key, make in options.items() if rng.random() < chance}


def number_schema(rng, _):
    def bound():
        return rng.choice(NUMBERS)

    return {
        "type": rng.choice(["number", "integer"]),
        **some(rng, 0.4, minimum=bound, maximum=bound),
        **some(rng, 0.2, exclusiveMinimum=bound, exclusiveMaximum=bound),
        **some(rng, 0.2, multipleOf=lambda: rng.choice([1, 2, 7, 10, 300, 0.5, 0.25, 2.5])),
    }


def string_schema(rng, _):
    return {
        "type": "string",
        **some(rng, 0.3, minLength=lambda: rng.choice([1, 2, 5, 40])),
        **some(rng, 0.4, maxLength=lambda: rng.choice([0, 2, 3, 12, 36, 50])),
        **some(rng, 0.3, pattern=lambda: rng.choice(PATTERNS)),
        **some(rng, 0.1, format=lambda: rng.choice(list(FORMATS))),
    }


def array_schema(rng, depth):
    return {
        "type": "array",
        "items": random_schema(rng, depth),
        **some(rng, 0.25, prefixItems=lambda: [random_schema(rng, depth) for _ in range(2)]),
        **some(rng, 0.4, minItems=lambda: rng.randrange(4), maxItems=lambda: rng.randrange(5)),
    }


def object_schema(rng, depth):
    def part():
        return random_schema(rng, depth)

    names = rng.sample(NAMES, rng.randrange(4))
    return {
        "type": "object",
        "properties": {name: part() for name in names},
        "required": [name for name in names if rng.random() < 0.5],
        **some(rng, 0.4, additionalProperties=lambda: rng.choice([False, True, part()])),
        **some(rng, 0.1, minProperties=lambda: 1, maxProperties=lambda: rng.randrange(3)),
        **some(rng, 0.1, patternProperties=lambda: {rng.choice(PATTERNS): part()}),
        **some(rng, 0.1, propertyNames=lambda: string_schema(rng, 0)),
    }


def listed_schema(rng, depth):
    beside = rng.choice([{}, {}, number_schema(rng, depth), string_schema(rng, depth)])
    return {**beside, "enum": rng.sample(CONSTANTS, 8)}


def simple_schema(rng, _):
    choices = [{"type": "boolean"}, {"type": ["string", "null"]}, {"const": rng.choice(CONSTANTS)}]
    return rng.choice([*choices, True, False, {}])


def joined_schema(rng, depth):
    keyword = rng.choice(["anyOf", "anyOf", "oneOf", "allOf"])
    if keyword == "allOf" or rng.random() < 0.3:
        make = rng.choice([number_schema, string_schema, array_schema, object_schema])
        return {keyword: [make(rng, depth), make(rng, depth)]}
    return {keyword: [random_schema(rng, depth) for _ in range(rng.randint(1, 3))]}


def recursive_schema(rng, _):
    return {"type": "array", "items": {"$ref": "#"}, "maxItems": rng.randint(1, 2)}


def random_schema(rng, depth=3):
    makers = [number_schema, string_schema, listed_schema, simple_schema]
    if depth > 0:
        makers += [array_schema, object_schema, object_schema, joined_schema, recursive_schema]
    return rng.choice(makers)(rng, depth - 1)


def random_value(rng, judge, schema):
    """Its members are the listed ones, in order. Raises LookupError if it has no idea."""
    if not isinstance(schema, dict) or not schema:
        return rng.choice(CONSTANTS[:8])
    if "const" in schema or "enum" in schema:
        return rng.choice(schema.get("enum") or [schema["const"]])
    if "anyOf" in schema:
        branch = rng.choice(schema["anyOf"])
        value = random_value(rng, judge, branch)
        if not judge.evolve(schema=branch).is_valid(value):
            raise LookupError(branch)
        return value

    kind = schema["type"]
    if kind == "array":
        parts = [*schema.get("prefixItems", []), *[schema["items"]] * 4]
        return [random_value(rng, judge, part) for part in parts[: rng.randrange(4)]]
    if kind == "object":
        chosen = [name for name in schema["properties"] if rng.random() < 0.8]
        return {name: random_value(rng, judge, schema["properties"][name]) for name in chosen}
    if kind in ("number", "integer"):
        return rng.choice([*NUMBERS[:8], 14, 600] + ([0.5, 12.75, 0.3] if kind == "number" else []))
    if kind == "boolean":
        return rng.random() < 0.5
    return FORMATS.get(schema.get("format")) or rng.choice(STRINGS)
