"""What becomes of replies that no template would render."""

import json

import pytest
from playing import (
    CALLED,
    CUT,
    ENDED,
    IGNORE_END,
    ONE_CALL,
    OSLO,
    QUESTION,
    REASONING,
    STOPPED,
    TAGGED_CALL,
    TEXT,
    TOOLS,
    VERBATIM,
    Message,
    Player,
    message_of,
    request,
    script,
    tool,
)

PARAMETER_CALL = (
    "<tool_call>\n<function=get>\n<parameter=city>\nOslo\n</parameter>\n</function>\n</tool_call>"
)


def continuing(text, field="content", **settings):
    last = {"role": "assistant", "content": "", field: text}
    return {"messages": [QUESTION, last], "continue_final_message": field, **settings}


@pytest.mark.parametrize(
    ("template", "reply"),
    [
        ("bare-json", '{"name": "Ada", "parameters": {"born": 1815}}'),
        ("bare-json", '{"name": "get", "kind": "verb"}'),
        ("bare-json", '  {"nam'),
        ("bare-json", 'Write {"name": "get", "parameters": {}} to call it.'),
        ("no-tools", "Use the <tool_call> tag, or `<tool_call>{`. \n"),
        ("no-tools", "a <think>b</think> c <tool_"),
        ("python", "[get(city='Oslo')]"),
    ],
)
def test_text_that_only_looks_like_a_call_stays_text(template, reply):
    assert Player(template, "added").parse(reply) == Message(text=reply)


@pytest.mark.parametrize(
    "call",
    [
        '<tool_call>\n{"name": "put", "arguments": {}}\n</tool_call>',
        "<tool_call>\nget(Oslo)\n</tool_call>",
        '<tool_call>\n{"name": "get", "argu',
    ],
)
def test_a_malformed_call_is_refused_by_the_mask_and_otherwise_is_text(call):
    player = Player("no-tools", "added")
    assert player.refuses(f"So:\n{call}")
    assert player.parse(f"So:\n{call}", masked=False) == Message(text=f"So:\n{call}")


@pytest.mark.parametrize(
    "arguments", ['{"city": Oslo}', '{"city": "Oslo",}', "[1]", '{"city": "Os']
)
def test_an_unbound_call_with_malformed_arguments_is_text(arguments):
    """It comes as one token, so that no grammar has had a say."""
    reply = f'So:\n<tool_call>\n{{"name": "get", "arguments": {arguments}'
    player = Player("no-tools", "spelled")
    plays = [script([*player.joined(player.units(reply.replace("get", "get_time"))), player.end])]
    (play,) = player.run(request({"tools": TOOLS}, plays))[0]["plays"]
    assert (message_of(play), play["end"]) == (
        Message(text=reply.replace("get", "get_time")),
        ENDED,
    )


def test_calls_need_tools():
    player = Player("no-tools", "added")
    assert player.parse(TAGGED_CALL, {"tools": []}) == Message(text=TAGGED_CALL)


def test_a_control_tokens_spelling_in_ordinary_tokens_is_text():
    player = Player("name-then-arguments")
    reply = "[THINK]a[/THINK][TOOL_CALLS]get_time[ARGS]{}"
    plays = [script([*reply.encode(), player.end]), script([*player.units(reply), player.end])]
    spelled, marked = player.run(request({"tools": TOOLS}, plays))[0]["plays"]
    assert message_of(spelled) == Message(text=reply)
    assert message_of(marked) == Message("a", "", [["get_time", "{}"]])


def test_text_may_stand_between_calls():
    reply = f"One.\n{TAGGED_CALL}\nTwo.\n\n{TAGGED_CALL}\n"
    assert Player("no-tools").parse(reply) == Message("", "One.\nTwo.", [OSLO, OSLO])


def test_text_after_reasoning_keeps_its_indentation():
    reply = "\n<think>\n  a\n</think>\n\n    b\n"
    assert Player("parameters").parse(reply) == Message("a", "    b\n")


def test_a_call_in_reasoning_counts_only_if_the_reasoning_never_closes():
    player = Player("parameters", "added")
    drafted = f"I write <tool_call> tags:\n{PARAMETER_CALL}\nLike so."
    assert player.parse(f"<think>{drafted}</think>Done.") == Message(drafted, "Done.")
    assert player.parse(f"<think>Now.\n{PARAMETER_CALL}") == Message("Now.", "", [OSLO])


@pytest.mark.parametrize(
    ("schema", "written", "wanted"),
    [
        ({"type": "string"}, "007", "007"),
        ({"type": "string"}, '{"a": true}', '{"a": true}'),
        ({"type": "string"}, "\n  indented </param\n", "\n  indented </param\n"),
        ({"type": "string"}, "", ""),
        ({"type": "integer"}, "9007199254740993", 2**53 + 1),
        ({"type": "number"}, "-1.5e3", -1500),
        ({"type": "boolean"}, "False", False),
        ({"type": "array"}, "['it\\'s', None, \"b\"]", ["it's", None, "b"]),
        ({"type": ["integer", "string"]}, "1.5", "1.5"),
        ({"type": ["integer", "string"]}, "15", 15),
        ({"type": ["string", "null"]}, "null", None),
        ({"type": ["string", "null"]}, "nullify", "nullify"),
        ({"type": ["string", "null"]}, "true", "true"),
        ({"enum": ["1", "2"]}, "1", "1"),
        ({"$ref": "#/properties/other"}, "true", "true"),
        ({"allOf": [{"type": ["string", "integer"]}, {"type": "string"}]}, "1", "1"),
        ({}, "[1]", [1]),
        ({}, "[1] and more", "[1] and more"),
    ],
)
def test_a_parameter_is_typed_by_its_schema(schema, written, wanted):
    tools = [tool("get", city=schema, other={"type": "string"})]
    message = Player("parameters").parse(PARAMETER_CALL.replace("Oslo", written), {"tools": tools})
    assert json.dumps(message.calls) == json.dumps([["get", {"city": wanted}]]).replace(
        "-1500", "-1500.0"
    )


def test_a_parameter_that_says_its_type_settles_what_the_schema_leaves_open():
    tools = [tool("get", a={}, b={})]
    values = '<set key="a" text="yes">1</set><set key="b" text="no">1</set>'
    message = Player("typed-parameters").parse(
        f'<calls><use tool="get">{values}</use></calls>', {"tools": tools}
    )
    assert message.calls == [["get", {"a": "1", "b": 1}]]


def test_python_strings_may_hold_unescaped_quotes():
    reply = """<|do|>[get(city='it's "far"\n', zip="a\\d")]<|done|>"""
    arguments = {"city": 'it\'s "far"\n', "zip": "a\\d"}
    assert Player("python").parse(reply) == Message(calls=[["get", arguments]])


@pytest.mark.parametrize(
    "header",
    [
        "<|channel|>commentary to=functions.get <|constrain|>json",
        "<|channel|>analysis to=functions.get code",
        " to=functions.get<|channel|>commentary",
    ],
)
def test_each_header_of_a_call_on_a_channel(header):
    preamble = "<|channel|>commentary<|message|>Looking.<|end|><|start|>assistant"
    reply = f'{preamble}{header}<|message|>{{"city":"Oslo"}}'
    assert Player("channels").parse(reply) == Message("", "Looking.", [OSLO])


def test_one_call_ends_the_reply():
    play = Player("no-tools").play(TAGGED_CALL + TAGGED_CALL, flags=ONE_CALL)
    assert (message_of(play).decoded(), play["end"]) == (Message(calls=[OSLO]), CALLED)


def test_a_call_that_is_cut_short_is_left_open():
    play = Player("parameters").play(PARAMETER_CALL.partition("lo")[0], is_cut=True)
    assert (message_of(play).calls, play["end"]) == ([["get", '{"city": "Os']], CUT)


def test_stops_are_searched_for_in_text_alone():
    player = Player("parameters")
    reply = f"<think>Oslo</think>Os{PARAMETER_CALL}lo, ab Oslo c"
    play = player.play(reply, stops=["Oslo", "b Oslo"])
    assert message_of(play).decoded() == Message("Oslo", "Oslo, a", [OSLO])
    assert (play["end"], play["stop"]) == (STOPPED, "b Oslo")

    play = player.play("<think>a</think>b", stops=["a</think>b"], flags=VERBATIM)
    assert (play["events"], play["end"]) == ([[REASONING, "<think>"]], STOPPED)


def test_a_stop_may_spell_a_control_token():
    play = Player("no-tools").play("a <<|im_start|>b", stops=["<|im_start|>"])
    assert (play["events"], play["stop"]) == ([[TEXT, "a <"]], "<|im_start|>")


def test_a_plain_prompts_reply_is_only_text():
    player = Player("parameters", "added")
    ids = [*player.units(" <think>é"), player.end, 0xC3]
    ended, endless = player.run(
        *({"text": "a", "plays": [script(ids)], "flags": flags} for flags in (0, IGNORE_END))
    )
    assert ended["plays"][0]["events"] == [[TEXT, " <think>é"]]
    assert endless["plays"][0]["events"] == [[TEXT, " <think>é\ufffd"]]


def test_a_verbatim_reply_tells_reasoning_from_text():
    play = Player("name-then-arguments").play(" [THINK] a [/THINK] b", flags=VERBATIM)
    assert play["events"] == [[REASONING, "[THINK] a [/THINK] "], [TEXT, "b"]]
    assert play["reasoning_tokens"] == 5


@pytest.mark.parametrize(
    ("template", "conversation", "reply", "wanted"),
    [
        ("parameters", continuing("It is"), " 42", Message(text=" 42")),
        ("parameters", continuing("a "), "<think>b", Message(text="<think>b")),
        ("parameters", continuing("<think>So"), " far</think>b", Message(" far", "b")),
        ("parameters", continuing("<think>a</thi"), "nk>\nb", Message(text="b")),
        ("parameters", continuing("So", "reasoning_content"), " on</think>b", Message(" on", "b")),
        ("json-in-tags", continuing("It is"), " 42", Message(text=" 42")),
        ("channels", continuing("It is"), " 42", Message(text=" 42")),
        (
            "no-tools",
            continuing("So: " + TAGGED_CALL[:-21], tools=TOOLS),
            TAGGED_CALL[-21:],
            Message(calls=[OSLO]),
        ),
    ],
)
def test_a_continued_message(template, conversation, reply, wanted):
    assert Player(template, "spelled").parse(reply, conversation) == wanted


def test_no_endless_run_of_blanks_is_held_back():
    play = Player("parameters").play("\n" * 200, stops=["\n\n"])
    assert play["end"] == STOPPED and play["used"] < 140
