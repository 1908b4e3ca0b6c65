"""--json-schema, --regex and --grammar-file, on a model whose own words are random."""

import json
import re
from pathlib import Path

import pytest
from helpers import MODELS, error_of, run, run_json
from scripted import BRACKETS, results_of

MODEL = MODELS / "llama-f16.gguf"
SCHEMA = {
    "type": "object",
    "properties": {"é": {"enum": [1, "two"]}},
    "required": ["é"],
    "additionalProperties": False,
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_schema_file_binds_the_text(encoding):
    Path("s.json").write_text(
        json.dumps(SCHEMA, ensure_ascii=False, indent=1), encoding, newline="\r\n"
    )
    result = run_json("run", MODEL, "-p", "a", "--json-schema", "s.json", "--seed", 1, "-c", 400)
    assert json.loads(result["text"]) in ({"é": 1}, {"é": "two"}) and result["stop"] == "end"


def test_a_grammar_binds_each_reply_of_a_chat():
    Path("t").write_text(BRACKETS)
    Path("g").write_text('root ::= answer "."\nanswer ::= "yes" | "no"\n')
    output = run("chat", MODEL, "--chat-template-file", "t", "--grammar-file", "g", stdin=b"a\nb\n")
    assert re.fullmatch(r"((yes|no)\.\n){2}", output.stdout)


def test_a_line_of_a_batch_may_have_its_own_constraint():
    own = [{}, {"regex": "x{3}"}, {"grammar": 'root ::= "g"'}, {"json_schema": {"const": 7}}]
    lines = [json.dumps({"prompt": "a", **keys}) for keys in (*own, {"regex": "("})]
    options = ["--batch", "-", "--regex", "[0-9]{2}", "--seed", 1]
    *good, bad = results_of(run("run", MODEL, *options, stdin="\n".join(lines).encode()).stdout)
    assert re.fullmatch(r"\d\d xxx g 7", " ".join(result["text"].strip() for result in good))
    assert bad["line"] == 5


def test_a_text_that_is_cut_short_is_warned_of():
    assert "cut the text short" in run("run", MODEL, "-p", "a", "--regex", "x{99}", "-n", 1).stderr


def test_what_cannot_be_enforced_is_refused_before_loading():
    Path("s.json").write_text('{"type": "array", "uniqueItems": true}')
    notes = error_of("run", MODEL, "--batch", "-", "--json-schema", "s.json")
    assert "s.json" in notes and "uniqueItems" in notes and "loaded" not in notes

    assert "--regex" in error_of("run", MODEL, "-p", "a", "--regex", "(")
    assert "as a file" in error_of("run", MODEL, "-p", "a", "--json-schema", "{}", status=2)
    assert "only one" in error_of("chat", MODEL, "--regex", "a", "--grammar-file", "g", status=2)
