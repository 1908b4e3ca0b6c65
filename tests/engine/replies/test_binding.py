"""Which tokens may come next: the choice of tool, constraints, and the limit on reasoning."""

import json

import pytest
from playing import (
    MARKINGS,
    NONE,
    OSLO,
    QUESTION,
    RANDOM,
    REGEX,
    REQUIRED,
    SCHEMA,
    TAGGED_CALL,
    TOOLS,
    Message,
    Player,
    message_of,
    request,
    script,
    tool,
)

DIGITS = {"constraint_kind": REGEX, "constraint": " ?[0-9]{2}"}
ANALYSIS = "<|channel|>analysis<|message|>a<|end|><|start|>assistant"
FINAL = "<|channel|>final<|message|>"
NO_TOOLS = {"tools": []}

each_marking = pytest.mark.parametrize("marking", MARKINGS)


def test_only_a_call_is_bound_where_the_model_chooses():
    player = Player("no-tools")
    assert player.play("Any <b>text</b>")["masks"] == 0
    assert player.play(f"{TAGGED_CALL} and text")["masks"] == len(player.units(TAGGED_CALL)) - 1


@pytest.mark.parametrize(
    "arguments",
    [
        "{}",
        '{"city": 1}',
        '{"city": "a", "days": "1"}',
        '{"city": "a", "city": "b"}',
        '{"town": 1}',
    ],
)
def test_a_begun_call_must_fit_its_schema(arguments):
    assert Player("no-tools").refuses(TAGGED_CALL.replace('{"city": "Oslo"}', arguments))


@pytest.mark.parametrize(
    "parameters",
    ["", "<parameter=city>a</parameter><parameter=days>x</parameter>", "<parameter=town>"],
)
def test_begun_parameters_must_fit_their_schema(parameters):
    assert Player("parameters").refuses(
        f"<tool_call><function=get>{parameters}</function></tool_call>"
    )


@each_marking
def test_a_required_call_comes_after_any_reasoning(marking):
    player = Player("json-in-tags", marking)
    call = '<act>{"tool":"get","with":{"city":"Oslo"}}</act>'
    options = {"tool_choice": REQUIRED}
    assert player.parse(f"a</ponder>{call}{call}", **options) == Message("a", "", [OSLO, OSLO])
    for reply in ("a", call, "a</ponder>", f"a</ponder>b{call}"):
        assert player.refuses(reply, **options)
    assert player.refuses(f"a</ponder>{call}{call}", tool_name="get", **options)


def test_a_model_that_knows_no_format_makes_one_required_call():
    player = Player("no-tools")
    assert player.parse(TAGGED_CALL + "\n", tool_choice=REQUIRED) == Message(calls=[OSLO])
    assert player.refuses(TAGGED_CALL + TAGGED_CALL, tool_choice=REQUIRED)


def test_a_model_that_knows_no_format_cant_dodge_the_ban_by_misspelling():
    assert Player("no-tools", "spelled").refuses(TAGGED_CALL.replace(">", "]"), tool_choice=NONE)


@each_marking
@pytest.mark.parametrize(
    ("template", "text", "call"),
    [
        ("no-tools", "a <tool> [b]", f"a\n{TAGGED_CALL}"),
        ("bare-json", '{"name": "Ada"}', '{"name": "get", "parameters": {"city": "Oslo"}}'),
        ("channels", f"{ANALYSIS}{FINAL}b", f"{ANALYSIS}<|channel|>commentary to=functions.get"),
    ],
)
def test_none_keeps_the_model_from_calling(marking, template, text, call):
    player = Player(template, marking)
    assert player.parse(text, tool_choice=NONE) == player.parse(text)
    assert player.refuses(call, tool_choice=NONE)

    plays = [script(player.joined(player.units(call)), masked=True)]
    assert player.run(request({"tools": TOOLS}, plays, tool_choice=NONE))[0]["plays"][0]["refused"]


@each_marking
@pytest.mark.parametrize(
    ("template", "before"),
    [
        ("no-tools", ""),
        ("parameters", ""),
        ("parameters", "<think>\na\n</think>\n\n"),
        ("json-in-tags", "a</ponder>\n"),
        ("channels", FINAL),
        ("channels", ANALYSIS + FINAL),
    ],
)
def test_a_constraint_binds_the_text_after_any_reasoning(marking, template, before):
    player = Player(template, marking)
    reasoning = "a" * (before not in ("", FINAL))
    assert player.parse(before + " 42", NO_TOOLS, **DIGITS) == Message(reasoning, " 42")
    assert player.refuses(before + "4", NO_TOOLS, **DIGITS)
    assert player.refuses(before + "4x", NO_TOOLS, **DIGITS)


def test_a_constraint_offers_reasoning_only_to_a_model_that_reasons():
    assert Player("no-tools").refuses("<think>a</think>42", NO_TOOLS, **DIGITS)
    assert Player("channels").refuses("42", NO_TOOLS, **DIGITS)


def test_a_constraint_stands_beside_tools():
    player = Player("no-tools", "spelled")
    options = {"constraint_kind": SCHEMA, "constraint": '{"type": "string"}'}
    quoted = json.dumps('<tool_call>{"name": "get_time", "arguments": {}}</tool_call>')
    assert player.parse(TAGGED_CALL, **options) == Message(calls=[OSLO])
    assert player.parse(quoted, **options) == Message(text=quoted)
    assert player.refuses(TAGGED_CALL, tool_choice=NONE, **options)
    assert player.refuses(quoted, tool_choice=REQUIRED, **options)


@pytest.mark.parametrize(("opening", "reply"), [("4", "2"), ("It is", " 42")])
def test_an_opening_counts_toward_a_constraint_that_it_fits(opening, reply):
    messages = [QUESTION, {"role": "assistant", "content": opening}]
    conversation = {"messages": messages, "continue_final_message": True}
    assert Player("parameters").parse(reply, conversation, **DIGITS) == Message(text=reply)


@pytest.mark.parametrize("template", ["no-tools", "parameters"])
def test_only_a_strict_tool_is_refused_for_its_schema(template):
    loose = tool("get", city={"type": "array", "uniqueItems": True, "not": {"maxItems": 1}})
    strict = {**loose, "function": {**loose["function"], "strict": True}}
    results = Player(template).run(
        request({"tools": [loose]}, tool_choice=REQUIRED), request({"tools": [strict]})
    )
    assert "error" not in results[0]
    assert "uniqueItems" in results[1]["error"] or "not" in results[1]["error"]


@each_marking
@pytest.mark.parametrize("options", [{}, DIGITS], ids=["free", "constrained"])
def test_reasoning_is_ended_at_its_limit(marking, options):
    """The limit falls within a character, which is finished first."""
    player = Player("json-in-tags", marking)
    closing = [RANDOM] * len(player.units("</ponder>"))
    plays = [script([*player.units("abé"), *closing, *b"42", player.end], masked=True)]
    (result,) = player.run(request({}, plays, most_reasoning_tokens=3, **options))
    assert message_of(result["plays"][0]) == Message("abé", "42")


@pytest.mark.parametrize(
    ("conversation", "options", "message"),
    [
        ({}, {"tool_choice": REQUIRED}, "there are no tools"),
        ({"tools": TOOLS}, {"tool_choice": REQUIRED, "tool_name": "put"}, "'put' is required"),
        ({"tools": TOOLS}, {"tool_name": "get"}, "only where a call is required"),
        ({"tools": TOOLS}, {"tool_choice": 3}, "no choice of tools"),
        ({"tools": TOOLS * 2}, {}, "two tools are named 'get'"),
        ({"tools": [{"type": "web_search"}]}, {}, "tool 1 has no name"),
        ({"tools": [tool("a<b")]}, {}, "the name of tool 1"),
        ({"tools": [{"name": "a", "parameters": "{}"}]}, {}, "the parameters of tool 1"),
        ({"tools": [{}] * 1025}, {}, "past the limit of 1024"),
        ({"tools": {}}, {}, "must be a list"),
        ({"messages": [{"role": "assistant", "tool_calls": [1]}]}, {}, "call 1 of message 1"),
        ({}, {"constraint": "a"}, "together with its kind"),
        ({}, {"stops": [""]}, "stop string 1 is empty"),
        ({}, {"text": "a"}, "exactly one of"),
    ],
)
def test_a_bad_request_names_its_cause(conversation, options, message):
    assert message in Player("no-tools").prompt(conversation, **options)["error"]
