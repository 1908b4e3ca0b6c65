"""The layouts and formulas of docs/weight-types.md give the gguf package's values."""

import re
import struct
from array import array

import pytest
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


def python_in(text):
    return re.search(r"```python\n(.*?)```", text, re.DOTALL)[1]


def read_fields(section, block):
    fields, covered = {}, 0
    for first, last, name, holds in re.findall(r"\| (\d+)–?(\d*) \| `(\w+)` \| (.*) \|", section):
        assert int(first) == covered
        covered = int(last or first) + 1
        data = block[int(first) : covered]
        fields[name] = struct.unpack("<e", data)[0] if holds == "f16" else data

    assert covered == len(block)
    return fields


def test_the_page_has_every_block_type():
    assert {int(number) for _, number, _, _ in BLOCK_TYPES} == set(DECODINGS)


@pytest.mark.parametrize(("name", "number", "count", "size"), BLOCK_TYPES)
def test_a_formula(name, number, count, size):
    section = PAGE.split(f"### {name}\n")[1].split("\n##")[0]
    formula = compile(python_in(section), name, "exec")
    helpers = {}
    exec(python_in(PAGE), helpers)

    operands = DECODINGS[int(number)]
    blocks = bytes.fromhex(operands[0]["bytes"])
    values = []
    for start in range(0, len(blocks), int(size)):
        fields = read_fields(section, blocks[start : start + int(size)])
        for i in range(int(count)):
            names = {**helpers, **fields, "i": i}
            exec(formula, names)
            values.append(names["value"])

    wanted = array("f", bytes.fromhex(operands[-1]["expected"]))
    assert values == pytest.approx(list(wanted), rel=1e-6)
