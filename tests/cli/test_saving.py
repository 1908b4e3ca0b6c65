"""Saving a chat, and resuming it."""

import json
from pathlib import Path

import pytest
from scripted import BRACKETS, MODEL, chat, prompt_of, write_model


@pytest.fixture(autouse=True)
def model(isolated):
    write_model("Yes", keys={"tokenizer.chat_template": "{{ mood }}" + BRACKETS})


def contents(path="c.json"):
    return [message["content"] for message in json.loads(Path(path).read_text())]


def test_a_conversation_goes_on_where_it_stopped():
    chat(b"a\n", "--conversation", "c.json", "--system", "S")
    assert contents() == ["S", "a", "Yes"]

    replies, _ = chat(b"b\n", "--conversation", "c.json")
    assert prompt_of(replies[0]) == "[S][a][Yes][b]"
    chat(b"c\n", "--conversation", "c.json", "--system", "T")
    assert contents() == ["T", "a", "Yes", "b", "Yes", "c", "Yes"]


def test_what_the_model_forgets_is_still_saved():
    _, notes = chat(b"question\n" * 9, "--conversation", "c.json", "-c", 48)
    assert "forgets" in notes and contents() == ["question", "Yes"] * 9


def test_starting_afresh_leaves_the_file_as_it_is():
    _, notes = chat(b"a\n/clear\nb\n", "--conversation", "c.json")
    assert contents() == ["a", "Yes"] and "/save" in notes


def test_save_and_load_keep_the_templates_variables():
    Path("m.json").write_text(json.dumps({"messages": [], "mood": "M"}))
    lines = b"a\n/save 'my chat.json' \n/clear\nb\n/load my chat.json\nc\n"
    replies, _ = chat(lines, "--messages", "m.json", "--system", "S")
    assert list(map(prompt_of, replies)) == ["M[S][a]", "M[S][b]", "M[S][a][Yes][c]"]

    replies, _ = chat(b"d\n", "--messages", "my chat.json", "--system", "S")
    assert prompt_of(replies[0]) == "M[S][a][Yes][d]"


@pytest.mark.parametrize("text", ['[{"role": "user", "cont', "[1, 2]", '{"type": "object"}'])
def test_a_file_that_is_no_conversation_is_never_replaced(text):
    Path("c.json").write_text(text)
    assert "c.json" in chat(b"a\n", "--conversation", "c.json", status=1)[1]
    assert "left alone" in chat(b"a\n/save c.json\n", status=1)[1]
    assert "c.json" in chat(b"/load c.json\n", status=1)[1]
    assert Path("c.json").read_text() == text


def test_mistakes_come_before_the_first_reply():
    assert "left alone" in chat(f"/save {MODEL}\n".encode(), status=1)[1]
    replies, notes = chat(b"a\n", "--conversation", "missing/c.json", status=1)
    assert not replies and "missing/c.json" in notes

    Path("c.json").write_text("[]")
    assert "already holds" in chat(b"", "--conversation", "c.json", "--messages", "m", status=2)[1]
