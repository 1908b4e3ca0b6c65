"""Regular expressions, with Python's as the judge."""

# ruff: noqa: F811 (the fixture is imported)

import itertools
import json
import random
import re

import pytest
from walking import REGEX, SCHEMA, walker  # noqa: F401

ATOMS = [
    "a",
    "b",
    "1",
    ".",
    "[ab]",
    "[^a]",
    "\\d",
    "\\w",
    "\\S",
    "[^\\d]",
    "\\n",
    "[\\s\\S]",
    "(?i:A)",
]
REPEATS = ["", "", "", "*", "+", "?", "{2}", "{0,2}", "{2,}", "*?", "{1,3}"]
TEXTS = ["".join(text) for size in range(5) for text in itertools.product("ab1", repeat=size)]


def random_pattern(rng, depth=2):
    def part():
        chance = rng.random()
        if chance < 0.08:
            return rng.choice("^$")
        if depth and chance < 0.2:
            return f"(?{rng.choice('=!')}{random_pattern(rng, depth - 1)})"
        if depth and chance < 0.45:
            return f"({random_pattern(rng, depth - 1)}){rng.choice(REPEATS)}"
        return rng.choice(ATOMS) + rng.choice(REPEATS)

    choices = rng.choice([1, 1, 2])
    return "|".join("".join(part() for _ in range(rng.randint(0, 3))) for _ in range(choices))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_random_patterns_match_the_same_whole_texts(walker, seed):
    rng = random.Random(seed)
    for _ in range(120):
        pattern = random_pattern(rng)
        wanted = [text for text in TEXTS if re.fullmatch(pattern, text)]
        answer = walker.ask(REGEX, pattern, walks=3, audit=rng.random() < 0.05)
        if "error" in answer:
            assert "no text satisfies" in answer["error"] and not wanted, (pattern, answer)
            continue

        assert walker.accepted(REGEX, pattern, TEXTS) == wanted, pattern
        # Python backtracks, and would take too long over the others.
        for reply in answer["replies"]:
            if reply is not None and len(reply) < 12:
                assert re.fullmatch(pattern, reply) and re.fullmatch(pattern, reply, re.ASCII), (
                    pattern
                )


@pytest.mark.slow
def test_random_patterns_are_searched_for_in_a_schema(walker):
    rng = random.Random(2)
    for _ in range(120):
        pattern = random_pattern(rng)
        lengths = rng.choice([{}, {"minLength": 2, "maxLength": 3}])
        fitting = [text for text in TEXTS if not lengths or 2 <= len(text) <= 3]
        wanted = [json.dumps(text) for text in fitting if re.search(pattern, text)]

        schema = {"pattern": pattern, **lengths}
        if wanted or "error" not in walker.ask(SCHEMA, schema):
            assert walker.accepted(SCHEMA, schema, [*map(json.dumps, TEXTS)]) == wanted, schema


CASES = [
    (r"[\w\W]\W\D", ["é!é"], ["aéa", "a!٣"]),
    (r"\p{Lu}\P{L}\pN", ["É!٣"], ["é!1"]),
    (r"[]a-]\x41\u00e9\u{1F600}\ud83d\ude00[^]", ["]Aé😀😀\n", "-Aé😀😀x"], ["bAé😀😀x"]),
    (r"(?i)é[^k](?-i:a)", ["Éxa"], ["éKa", "é\u212aa", "éxA"]),
    (r"(?s)(?<n>.)(?P<m>a{,2})x{", ["\naax{"], ["\naaax{"]),
    (r"[\w-.]+[+-\d]", ["a-.-", "a5"], ["a,"]),
    (r"(a|b)*a(a|b){60}", ["b" * 9 + "a" + "b" * 60], ["b" * 70]),
    (r"((a*)*){1000000}b", ["b", "a" * 50 + "b"], ["a"]),
    (r"(a{2,3}b){2}", ["aabaaab"], ["aab", "abaab", "aaaabaab"]),
    ("", [""], ["a"]),
]


@pytest.mark.parametrize(("pattern", "good", "bad"), CASES)
def test_corners(walker, pattern, good, bad):
    walker.check(REGEX, pattern, good, bad)


REFUSALS = [
    (r"(a)\1", "at character 4 of the regular expression: a backreference can't be enforced"),
    (r"(?<=a)b", "a lookbehind"),
    (r"\ba", "a word boundary"),
    (r"a*+", "a possessive repeat"),
    (r"(?m)a", "a flag"),
    (r"\p{Han}", "general category"),
    (r"[[:alpha:]]", "a POSIX class"),
    (r"a(b", "at character 2 of the regular expression: this ( is never closed"),
    (r"a)", "closes nothing"),
    (r"[a", "never closed"),
    (r"[z-a]", "runs backward"),
    (r"a{3,2}", "the least count"),
    (r"*a", "nothing to repeat"),
    ("a\\", "nothing follows"),
    (r"a^b", "no text satisfies"),
    (r"\ud800", "no text satisfies"),
    ("(" * 129 + ")" * 129, "limit of 128"),
    (r"(?=a)(a{1000}){1000}", "limit of 200000"),
    (r"(?=.*a.{40}$).*", "limit of"),
]


@pytest.mark.parametrize("index", range(len(REFUSALS)))
def test_refusals(walker, index):
    pattern, words = REFUSALS[index]
    assert words in walker.refusal(REGEX, pattern)
