"""The layouts and formulas of docs/weight-types.md give the gguf package's values."""

import re
import struct
from array import array

import pytest
from formats import TYPES, digest, seeded_bytes
from helpers import SOURCE, fixture

PAGE = (SOURCE / "docs/weight-types.md").read_text()
BLOCK_TYPES = re.findall(r"^\| \[(\w+)\]\(#\1\) \| (\d+) \| (\d+) \| (\d+) \|", PAGE, re.MULTILINE)
PLAIN_TYPES = {0, 1, 26, 30}

# Each fixture's first operand has the blocks, and its last the values that they decode to.
DECODINGS = {
    case["operands"][0]["type"]: case["operands"]
    for case in fixture("ops.json")
    if case["op"] == "copy" and case["operands"][0]["type"] not in PLAIN_TYPES
}
DIGESTS = fixture("types.json")

# The page leaves the codebooks to the source.
CODEBOOKS = {
    name.upper(): [[int(level) for level in entry] for entry in re.findall(r"\d+", lines)]
    for name, lines in re.findall(
        r"(\w+)_codebook\[\] = {(.*?)}",
        (SOURCE / "host/check/reference/types/codebooks.c").read_text(),
        re.DOTALL,
    )
}


def python_in(text):
    return re.search(r"```python\n(.*?)```", text, re.DOTALL)[1]


def read_fields(section, block):
    fields, covered = {}, 0
    for first, last, name, holds in re.findall(r"\| (\d+)–?(\d*) \| `(\w+)` \| (.*) \|", section):
        assert int(first) == covered
        covered = int(last or first) + 1
        data = block[int(first) : covered]
        fields[name] = data
        if holds in ("f16", "f32"):
            (fields[name],) = struct.unpack("<e" if holds == "f16" else "<f", data)

    assert covered == len(block)
    return fields


def test_the_page_has_every_block_type():
    numbers = {*DECODINGS, *(TYPES[name][0] for name in DIGESTS)}
    assert {int(number) for _, number, _, _ in BLOCK_TYPES} == numbers


@pytest.mark.parametrize(("name", "number", "count", "size"), BLOCK_TYPES)
def test_a_formula(name, number, count, size):
    section = PAGE.split(f"### {name}\n")[1].split("\n##")[0]
    formula = compile(python_in(section), name, "exec")
    helpers = {"CODEBOOKS": CODEBOOKS}
    exec(python_in(PAGE), helpers)

    operands = DECODINGS.get(int(number))
    blocks = bytes.fromhex(operands[0]["bytes"]) if operands else seeded_bytes(4 * int(size))
    values = []
    for start in range(0, len(blocks), int(size)):
        fields = read_fields(section, blocks[start : start + int(size)])
        for i in range(int(count)):
            names = {**helpers, **fields, "i": i}
            exec(formula, names)
            values.append(names["value"])

    if operands:
        wanted = array("f", bytes.fromhex(operands[-1]["expected"]))
        assert values == pytest.approx(list(wanted), rel=1e-6)
    else:
        assert digest(values) == DIGESTS[name]["4"]
