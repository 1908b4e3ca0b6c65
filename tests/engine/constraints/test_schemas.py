"""JSON Schema, with the jsonschema package as the judge."""

# ruff: noqa: F811 (the fixture is imported)

import json
import random
from datetime import datetime

import pytest
from helpers import SOURCE
from jsonschema import Draft202012Validator as Validator
from random_schemas import random_schema, random_value
from walking import SCHEMA, walker  # noqa: F401

EMITTED = json.loads((SOURCE / "tests/fixtures/schemas.json").read_text())


def validator(schema):
    return Validator(schema, format_checker=Validator.FORMAT_CHECKER)


def spellings(value):
    compact = json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    return [compact, json.dumps(value), json.dumps(value, indent=2), json.dumps(value, indent="\t")]


def assert_sound(schema, replies):
    judge = validator(schema)
    for reply in replies:
        assert judge.is_valid(json.loads(reply)), (schema, reply)


def valid_values(rng, schema):
    judge = validator(schema)
    for _ in range(6):
        try:
            value = random_value(rng, judge, schema)
        except LookupError:
            continue
        if judge.is_valid(value):
            yield value


@pytest.mark.parametrize("seed", range(4))
def test_random_schemas(walker, seed):
    rng = random.Random(seed)
    ended = accepted = 0
    for number in range(150):
        schema = random_schema(rng)
        texts = [text for value in valid_values(rng, schema) for text in spellings(value)]
        answer = walker.ask(SCHEMA, schema, walks=6, seed=number)
        if "error" in answer:
            is_empty = "no value satisfies" in answer["error"]
            assert (is_empty and not texts) or "'oneOf'" in answer["error"], (answer, schema)
            continue

        replies = [reply for reply in answer["replies"] if reply is not None]
        assert_sound(schema, replies)
        walker.check(SCHEMA, schema, texts)
        ended += len(replies)
        accepted += len(texts)
    assert ended > 500 and accepted > 500


def test_masks_are_what_trying_each_token_gives(walker):
    rng = random.Random(0)
    counted = [
        {"minLength": 37},
        {"maxLength": 38},
        {"minLength": 90, "maxLength": 200},
        {"pattern": "^[aé]+b$", "maxLength": 44},
    ]
    schemas = [*counted, *(random_schema(rng) for _ in range(25))]
    answers = [walker.ask(SCHEMA, schema, walks=2, audit=True) for schema in schemas]
    assert sum("replies" in answer for answer in answers) > 18


@pytest.mark.parametrize("name", EMITTED)
def test_what_libraries_emit(walker, name):
    schema, example = EMITTED[name]["schema"], EMITTED[name]["example"]
    assert_sound(schema, walker.replies(SCHEMA, schema, walks=15))
    walker.check(SCHEMA, schema, spellings(example))


FORMATS = {
    "date": (["2000-02-29", "0001-12-31"], ["1900-02-29", "2023-04-31", "0000-01-01"]),
    "time": (["23:59:59Z", "08:00:00.125+05:30"], ["24:00:00Z", "08:00:00"]),
    "date-time": (["2024-02-29T12:00:00Z"], ["2023-02-29T12:00:00Z"]),
    "duration": (["P1Y2M3DT4H5M6S", "PT30M", "P2W"], ["P", "PT", "P1H"]),
    "email": (["first.last+tag@mail.example.org"], ["a@b", "a..b@c.org"]),
    "hostname": (["a-1.example.org", "localhost"], ["-a.org", "a" * 64]),
    "ipv4": (["192.168.0.255"], ["256.0.0.1", "01.2.3.4"]),
    "ipv6": (["::", "2001:db8::8a2e:370:7334", "::ffff:1.2.3.4"], ["1::2::3", "1:2:3:4:5:6:7"]),
    "uri": (["https://u@example.org:80/a%20b?q=1#f", "urn:isbn:1", "file:///a"], ["a b", "/a"]),
    "uri-reference": (["../a?b", "#f", "http://a/"], ["%zz"]),
    "uuid": (["123e4567-e89b-12d3-a456-426614174000"], ["123e4567"]),
    "json-pointer": (["", "/a~1b/0"], ["a", "/~2"]),
    "relative-json-pointer": (["0#", "2/a"], ["01"]),
    "regex": (["^[a-z]+\\d{2}(x|y)?$"], ["(", "a**"]),
}


@pytest.mark.parametrize("name", FORMATS)
def test_formats(walker, name):
    schema = {"type": "string", "format": name}
    walker.check(SCHEMA, schema, *([json.dumps(text) for text in texts] for texts in FORMATS[name]))

    replies = walker.replies(SCHEMA, schema, walks=100)
    assert_sound(schema, replies)
    if name == "date-time":
        assert all(datetime.fromisoformat(json.loads(reply)).tzinfo for reply in replies)


def test_integers_within_bounds_are_exactly_those_accepted(walker):
    rng = random.Random(0)
    for _ in range(25):
        low, step = rng.randint(-130, 100), rng.choice([1, 1, 3, 10, 20])
        high = low + rng.randint(20, 150)
        schema = {"type": "integer", "minimum": low - 0.5, "exclusiveMaximum": high}
        found = walker.accepted(
            SCHEMA, schema | {"multipleOf": step}, [*map(str, range(-140, 260))]
        )
        assert found == [str(n) for n in range(low, high) if n % step == 0]


CASES = [
    # A double can't tell the first of the bad ones from 1.
    (
        {"exclusiveMinimum": 0, "exclusiveMaximum": 1},
        ["0.5", "1e-05", "0.9999"],
        ["0.99999999999999999", "0", "0.0", "1.0", "1e0"],
    ),
    (
        {"minimum": -1.5, "maximum": 2.25},
        ["-1.5", "-1.50", "2.25", "2", "-0.1"],
        ["-1.51", "2.251", "02", "2.", ".5"],
    ),
    ({"minimum": 5, "exclusiveMinimum": True, "type": "integer"}, ["6"], ["5"]),
    (
        {"type": "integer", "minimum": 0, "maximum": 2**64 - 1},
        ["0", str(2**63)],
        ["-1", str(2**64)],
    ),
    ({"type": "integer", "maximum": 2**63 - 1}, [str(2**63 - 1)], [str(2**63)]),
    ({"type": "number"}, ["-0.0", "1.5E+300", "6.02e23"], ["1e999", "1" * 30, "0." + "3" * 30]),
    (
        {"maxLength": 2},
        ['"😀é"', '"\\ud83d\\ude00\\n"'],
        ['"abc"', '"\\ud83d"', '"\\ude00"', '"\n"'],
    ),
    ({"pattern": "^\0é$"}, ['"\\u0000\\u00E9"', '"\\u0000é"'], ['"é"']),
    ({"minLength": 5000, "maxLength": 10**12}, [f'"{"a" * 5000}"'], [f'"{"a" * 4999}"']),
    (
        {"properties": {"é": {"const": 1}}, "additionalProperties": True},
        ['{"é":1,"éa":2}'],
        ['{"é":2}', '{"\\u00e9":2}'],
    ),
    ({"properties": {"a": {}}}, ["{}", '{ "a": 1 }'], ['{"b":1}', "1", '{"a":1,}', "{} ", " {}"]),
    ({"type": "array"}, ["[\n" + " " * 64 + "1]"], ["[\n" + " " * 65 + "1]", "[\n\n1]", "[  1]"]),
    ({"items": [{"type": "null"}], "additionalItems": False}, ["[]", "[null]"], ["[null,null]"]),
    (
        {"items": {"enum": ["a", "b", 1, 1.0]}, "uniqueItems": True},
        ['["b","a"]', "[]"],
        ['["a","a"]', "[1,1.0]"],
    ),
    ({"oneOf": [{"enum": [1, 2]}, {"enum": [2, 3]}]}, ["1", "3"], ["2"]),
    ({"anyOf": [{"not": {}}, {"type": "null"}]}, ["null"], ["1"]),
    ({"$ref": "#/$defs/a~1b%20c", "$defs": {"a/b c": {"const": 1}}}, ["1"], ["2"]),
    (
        {"$id": "urn:x", "$ref": "urn:x#n", "$defs": {"x": {"$anchor": "n", "const": 1}}},
        ["1"],
        ["2"],
    ),
    (
        {"type": "boolean", "x-y": {"not": 1}, "default": 3, "$defs": {"a": {"not": 1}}},
        ["true"],
        ["3"],
    ),
    ({"type": "string", "nullable": True}, ['"a"'], ["null"]),
]


@pytest.mark.parametrize(("schema", "good", "bad"), CASES)
def test_corners(walker, schema, good, bad):
    walker.check(SCHEMA, schema, good, bad)


def chain(count, link):
    parts = {str(i): link({"$ref": f"#/$defs/{i + 1}"}) for i in range(count)}
    return {"$ref": "#/$defs/0", "$defs": {**parts, str(count): {"type": "null"}}}


REFUSALS = [
    (
        {"properties": {"a/b": {"items": {"not": {"const": 1}}}}},
        "'not' at #/properties/a~1b/items can't",
    ),
    ({"if": {}, "then": {}}, "'if' at # can't be enforced"),
    ({"anyOf": [{}, {"contains": {}}]}, "'contains' at #/anyOf/1"),
    ({"dependentRequired": {"a": ["b"]}}, "'dependentRequired'"),
    ({"unevaluatedProperties": False}, "'unevaluatedProperties'"),
    ({"uniqueItems": True}, "'uniqueItems'"),
    ({"minProperties": 2}, "'minProperties'"),
    ({"multipleOf": 0.01}, "'multipleOf'"),
    ({"multipleOf": 99991}, "'multipleOf' at # is past the limit"),
    ({"oneOf": [{"type": "number"}, {"type": "integer"}]}, "'oneOf' at # can't"),
    ({"oneOf": [{"type": "array"}, {"enum": [1, []]}]}, "'oneOf' at # can't"),
    ({"format": "credit-card"}, "'format'"),
    ({"pattern": "(a)\\1"}, "'pattern' at # is refused: at character 4"),
    ({"pattern": "a[ab]{40}$", "maxLength": 99}, "'pattern'"),
    ({"$ref": "other.json"}, "'$ref' at # points outside"),
    ({"$ref": "#/$defs/gone"}, "points to no schema"),
    ({"anyOf": [{"$ref": "#"}, {"type": "null"}]}, "leads back to itself"),
    ({"items": {"$id": "other", "items": {"$ref": "#"}}}, "'$id' at #/items"),
    ({"type": "str"}, "'type' at # must be"),
    ({"minLength": -1}, "'minLength' at # must be"),
    ({"properties": {"\x1b[2J": {"required": True}}}, "'required' at #/properties/?[2J must be"),
    (
        {"type": "integer", "minimum": 0.2, "maximum": 0.8},
        "no value satisfies the schema: at #, no number",
    ),
    ({"format": "uuid", "maxLength": 35}, "no string fits"),
    ({"pattern": "^(aa)*$", "minLength": 3, "maxLength": 3}, "no string fits"),
    ({"required": ["a"], "additionalProperties": False}, "'required' is also forbidden"),
    ({"required": ["a"], "properties": {"a": {"$ref": "#"}}}, "nests without end"),
    ({"enum": []}, "no value of 'enum'"),
    (False, "no value satisfies"),
    ("[]", "must be an object"),
    ('{"type": }', "isn't JSON: line 1, column 10"),
    ('{"items":' * 129 + "{}" + "}" * 129, "deeper than the limit of 128"),
    ({"title": "a" * 2**20}, "larger than the limit of 1"),
    (chain(40, lambda link: link), "limit of 32"),
    (chain(14, lambda link: {"allOf": [link] * 8}), "too complex"),
]


@pytest.mark.parametrize("index", range(len(REFUSALS)))
def test_refusals(walker, index):
    schema, words = REFUSALS[index]
    assert words in walker.refusal(SCHEMA, schema)


def test_large_schemas_within_the_limits(walker):
    deep = chain(3000, lambda link: {"items": link, "minItems": 1})
    walker.check(SCHEMA, deep, ["[" * 3000 + "null" + "]" * 3000], ["[[]]"])

    wide = {"properties": {f"p{i}": {"type": "string", "maxLength": i} for i in range(2000)}}
    walker.check(SCHEMA, wide, ['{"p3":"abc","p1999":""}'], ['{"p3":"abcd"}'])
    walker.check(SCHEMA, {"enum": [f"city {i}" for i in range(10000)]}, ['"city 9999"'], ['"city"'])


LENIENT = {"is_lenient": True, "any_order": True}
TOOL = {
    "properties": {"a": {"type": "string"}, "b": {"type": ["boolean", "null"]}},
    "required": ["a"],
}
STYLES = [
    (LENIENT, TOOL, ['{"b":true,"a":""}', '{"a":""}'], ['{"b":true}', '{"a":"","a":""}']),
    (
        LENIENT,
        {"type": "array", "items": {"type": "int", "$ref": "x"}, "uniqueItems": True},
        ["[1,1]"],
        ["1"],
    ),
    (
        LENIENT,
        {"type": "string", "pattern": "\\bx", "maxLength": 1, "nullable": True},
        ['"y"', "null"],
        ['"yy"'],
    ),
    (LENIENT, {"type": "number", "multipleOf": 0.01}, ["0.07"], ["0.071"]),
    (LENIENT, {"minimum": 2, "maximum": 1}, ['"any"'], []),
    (
        {"single_quotes": True, "true_word": "True"},
        TOOL,
        ["{'a': 'it\\'s \"', \"b\": True}"],
        ["{'a': '''}"],
    ),
    (
        {"quote": "<q>", "raw_end": "<q>", "bare_keys": True},
        TOOL,
        ['{a:<q>"\n<<q>,b:null}'],
        ["{a:<q><q><q>}"],
    ),
    (
        {"bare_string": True, "raw_end": "</p>"},
        {"type": ["string", "array"]},
        ['a\n"b', '["a"]'],
        ["a</p>"],
    ),
    (
        {"bare_string": True},
        {"anyOf": [{"const": "a"}, {"const": ["b"]}]},
        ["a", '["b"]'],
        ['"a"', "[b]"],
    ),
]


@pytest.mark.parametrize(("style", "schema", "good", "bad"), STYLES)
def test_styles_for_tools(walker, style, schema, good, bad):
    walker.check(SCHEMA, schema, good, bad, style=style)


def test_members_in_any_order_are_valid_too(walker):
    rng = random.Random(9)
    ended = 0
    for _ in range(100):
        schema = random_schema(rng)
        answer = walker.ask(SCHEMA, schema, walks=4, style={"any_order": True})
        replies = [reply for reply in answer.get("replies", []) if reply is not None]
        assert_sound(schema, replies)
        ended += len(replies)
    assert ended > 200
