"""GBNF, and how constraints meet a vocabulary."""

# ruff: noqa: F811 (the fixture is imported)

import itertools
import random

import pytest
from helpers import MODELS
from walking import (  # noqa: F401
    CONTROL,
    END,
    END_THINK,
    GRAMMAR,
    REGEX,
    THINK,
    Walker,
    ids_of,
    walker,
    write_vocabulary,
)

LONGEST = 5
TEXTS = [
    "".join(text) for size in range(LONGEST + 1) for text in itertools.product("ab", repeat=size)
]
NAMES = ["root", "x", "y"]
COUNTS = [(1, 1)] * 6 + [(0, 1), (0, 9), (2, 3), (0, None), (1, None), (2, None)]


def random_grammar(rng):
    """Left recursion, ambiguity, empty rules and rules that match nothing are all common."""
    symbols = [*NAMES, '"a"', '"b"', '"ab"']
    return {
        name: [
            [(rng.choice(symbols), *rng.choice(COUNTS)) for _ in range(rng.randint(0, 3))]
            for _ in range(rng.randint(1, 3))
        ]
        for name in NAMES
    }


def spelled(grammar):
    def sequence(parts):
        return (
            " ".join(f"{symbol}{{{least},{most or ''}}}" for symbol, least, most in parts) or '""'
        )

    return "\n".join(
        f"{name} ::= {' | '.join(map(sequence, ways))}" for name, ways in grammar.items()
    )


def joined(firsts, seconds):
    return {a + b for a in firsts for b in seconds if len(a) + len(b) <= LONGEST}


def short_texts(grammar):
    """All up to LONGEST, by applying the rules until nothing is new."""
    known = {name: set() for name in grammar}

    def repeated(symbol, least, most):
        once, texts, found = known.get(symbol, {symbol.strip('"')}), {""}, set()
        for count in range((most or LONGEST + least) + 1):
            if count >= least:
                if texts <= found:
                    break
                found |= texts
            texts = joined(texts, once)
        return found

    while True:
        before = sum(map(len, known.values()))
        for name, ways in grammar.items():
            for parts in ways:
                texts = {""}
                for part in parts:
                    texts = joined(texts, repeated(*part))
                known[name] |= texts
        if sum(map(len, known.values())) == before:
            return known["root"]


@pytest.mark.slow
def test_random_grammars(walker):
    rng = random.Random(0)
    for _ in range(80):
        grammar = random_grammar(rng)
        wanted, source = short_texts(grammar), spelled(grammar)
        if wanted or "error" not in walker.ask(GRAMMAR, source):
            assert set(walker.accepted(GRAMMAR, source, TEXTS)) == wanted, source


SUMS = """# Sums, with comments.\r
root ::= (\r
    sum "=" [0-9]{1, 3} # within a group, lines go on
    "\\n"
)+
sum ::= sum [-+] sum |
    "(" sum ")"
    | a-number
a-number ::=
    [1-9] [0-9]*
"""
CASES = [
    (SUMS, ["1+(20-3)=18\n1=1\n"], ["1+=1\n", "1=1", "1=1234\n"]),
    (r'root ::= "\x41\u00e9\U0001F600\"\\" [^\n\]ぁ-ゟ] .', ['Aé😀"\\ァ\n'], ['Aé😀"\\あa']),
    ('root ::= | " " root\nunused ::= "x"', ["", "   "], ["x"]),
    ('root ::= "a" never | "b"\nnever ::= "a" never', ["b"], ["a", "aa"]),
    ('root ::= root root | "a" | ""', ["a" * 100], ["b"]),
    (
        "root ::= r0\n"
        + "".join(f'r{i} ::= r{i + 1} "a"?\n' for i in range(5000))
        + 'r5000 ::= "b"',
        ["baa"],
        ["a"],
    ),
    (
        "root ::= r0\n"
        + "".join(f"r{i} ::= r{i + 1} r{i + 1}\n" for i in range(60))
        + 'r60 ::= "a"?',
        ["aaa"],
        ["b"],
    ),
]


@pytest.mark.parametrize("index", range(len(CASES)))
def test_corners(walker, index):
    walker.check(GRAMMAR, *CASES[index])


def test_no_walk_meets_a_dead_end_or_a_wrong_mask(walker):
    assert walker.replies(GRAMMAR, SUMS, walks=5, audit=True)
    assert set(walker.replies(GRAMMAR, CASES[3][0], audit=True)) == {"b"}


def test_tokens(walker):
    source = "root ::= <think> !</think>* </think> .*"
    text = ids_of("ab")
    good = [[THINK, END_THINK], [THINK, *text, THINK, END_THINK, *text]]
    bad = [ids_of("<think></think>"), [THINK, END_THINK, THINK], [THINK, CONTROL, END_THINK]]
    walker.check(GRAMMAR, source, good, [*bad, [THINK, END, END_THINK]])
    walker.use(GRAMMAR, source, walks=2, audit=True)

    source = 'root ::= "a" <[0-1,3]> | "ab" !<[2,4-40]>'
    walker.check(
        GRAMMAR, source, [[*ids_of("a"), CONTROL], [*text, 41]], [[*text, 40], [*ids_of("a"), END]]
    )
    walker.use(GRAMMAR, source, walks=4, audit=True)


def test_only_added_tokens_spell_their_text(walker):
    walker.check(REGEX, ".*", [[THINK], [END], ids_of("<|control|>")], [[CONTROL]])


def test_bytes_that_no_token_spells_are_never_needed(tmp_path):
    with Walker(write_vocabulary(tmp_path / "words.gguf", without=b"q")) as lacking:
        assert set(lacking.replies(REGEX, "xq|y|zz*q")) == {"y"}
        assert "can't spell" in lacking.refusal(REGEX, "q")


def test_sentencepiece_with_byte_fallback_and_a_first_space():
    with Walker(MODELS / "llama-f16.gguf", 1024) as pieces:
        texts = {"texts": ["the 😀", " the 😀"], "walks": 30, "audit": True}
        dropped = pieces.use(REGEX, "the 😀", drops_space=True, **texts)
        assert dropped["accepted"] == [True, False]
        assert set(dropped["replies"]) == {"the 😀", " the 😀"}
        assert set(pieces.replies(REGEX, " a", drops_space=True)) == {"  a"}
        assert set(pieces.replies(REGEX, "the 😀")) == {"the 😀"}


REFUSALS = [
    ('root ::= "a"\nb ::= (c', "line 2, column 7 of the grammar: this ( is never closed"),
    ("root ::= a", "line 1, column 10 of the grammar: the rule 'a' is never defined"),
    ('root ::= "a"\nroot ::= "b"', "the rule 'root' is defined twice"),
    ('a ::= "a"', "no rule named 'root'"),
    ('root = "a"', "expected a rule"),
    ('root ::= "a")', "expected a rule"),
    ('root ::= "a', "never closed"),
    ('root ::= "\\q"', "isn't an escape"),
    ('root ::= "a"{3,2}', "the least count"),
    ("root ::= *", "expected a text"),
    ("root ::= root", "no text satisfies"),
    ("root ::= <nothing>", "has no token <nothing>"),
    ("root ::= <[99999]>", "names token 99999"),
    ("root ::= <[5-2]>", "tokens are listed"),
    ("root ::= <|end|>", "ends a reply"),
    ("root ::= " + "(" * 129 + ")" * 129, "limit of 128"),
]


@pytest.mark.parametrize("index", range(len(REFUSALS)))
def test_refusals(walker, index):
    source, words = REFUSALS[index]
    assert words in walker.refusal(GRAMMAR, source)
