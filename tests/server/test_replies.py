"""Each API's replies, whole and streamed."""

import json

import pytest
from serving import APIS, ARGUMENTS, GREETING, THOUGHT, WEATHER, asking, serving_all

CHAT, TEXT, RESPONSES, MESSAGES, OLLAMA, GENERATE = APIS
TOOLS = {
    CHAT: [{"type": "function", "function": WEATHER}],
    OLLAMA: [{"type": "function", "function": WEATHER}],
    RESPONSES: [{"type": "function", **WEATHER}],
    MESSAGES: [{"name": "weather", "input_schema": WEATHER["parameters"]}],
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving_all(tmp_path_factory.mktemp("replies")) as running:
        yield running


def merge(whole, piece):
    """Adds a chunk to what came before it, as clients do."""
    if isinstance(piece, dict):
        whole = whole or {}
        for key, value in piece.items():
            is_growing = key not in ("id", "object", "model", "created_at", "type", "done_reason")
            whole[key] = merge(whole.get(key), value) if is_growing else value
        return whole

    if isinstance(piece, list) and piece and isinstance(piece[0], dict) and "index" in piece[0]:
        by_index = {item["index"]: item for item in whole or []}
        for item in piece:
            by_index[item["index"]] = merge(by_index.get(item["index"]), item)
        return [by_index[index] for index in sorted(by_index)]

    if isinstance(piece, str | list) and whole is not None:
        return whole + piece
    return whole if piece is None else piece


def join_message(events):
    types = [event["type"] for event in events]
    assert (types[0], *types[-2:]) == ("message_start", "message_delta", "message_stop")
    blocks, is_open = [], False
    for event in events[1:-2]:
        assert is_open == (event["type"] != "content_block_start")
        is_open = event["type"] != "content_block_stop"
        if "content_block" in event:
            blocks.append(event["content_block"])
        assert event["index"] == len(blocks) - 1
        merge(blocks[-1], {k: v for k, v in event.get("delta", {}).items() if k != "type"})

    for block in blocks:
        if "partial_json" in block:
            block["input"] = json.loads(block.pop("partial_json"))
    return {"content": blocks, **events[-2]["delta"], "usage": events[-2]["usage"]}


def join_response(events):
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    response = events[-1]["response"]
    assert (events[0]["type"], events[-1]["type"]) == (
        "response.created",
        f"response.{response['status']}",
    )

    for index, item in enumerate(response["output"]):
        own = [event for event in events if event.get("output_index") == index]
        assert own[0]["type"] == "response.output_item.added" and own[-1]["item"] == item
        text = item["content"][0]["text"] if "content" in item else item.get("arguments")
        assert "".join(event.get("delta", "") for event in own) == item.get("input", text)
    return response


def ask(server, api, body, streams):
    if not streams:
        return server.post(api, body)

    events = server.stream(api, {**body, "stream_options": {"include_usage": True}})
    if api == MESSAGES:
        return join_message(events)
    if api == RESPONSES:
        return join_response(events)

    whole = None
    for event in events:
        whole = merge(whole, event)
    return whole


def summary(api, reply):
    """The reasoning, the text, the calls' arguments, why it ended, and the tokens it generated."""
    if api in (CHAT, TEXT):
        choice = reply["choices"][0]
        said = choice.get("message") or choice.get("delta") or {"content": choice["text"]}
        calls = [json.loads(call["function"]["arguments"]) for call in said.get("tool_calls", [])]
        ending = choice["finish_reason"], reply["usage"]["completion_tokens"]
        return said.get("reasoning_content", ""), said["content"] or "", calls, *ending

    if api == RESPONSES:
        texts = {i["type"]: i["content"][0]["text"] for i in reply["output"] if "content" in i}
        calls = [json.loads(item["arguments"]) for item in reply["output"] if "arguments" in item]
        ending = reply["status"], reply["usage"]["output_tokens"]
        return texts.get("reasoning", ""), texts.get("message", ""), calls, *ending

    if api == MESSAGES:
        texts = [
            "".join(block.get(key, "") for block in reply["content"])
            for key in ("thinking", "text")
        ]
        calls = [block["input"] for block in reply["content"] if "input" in block]
        return *texts, calls, reply["stop_reason"], reply["usage"]["output_tokens"]

    said = reply.get("message") or {"content": reply["response"], **reply}
    calls = [call["function"]["arguments"] for call in said.get("tool_calls", [])]
    assert reply["done"] is True
    return (
        said.get("thinking", ""),
        said["content"],
        calls,
        reply["done_reason"],
        reply["eval_count"],
    )


# Each API's words for: the model ended, a limit, a stop string, a full context, and calls.
ENDINGS = {
    CHAT: ("stop", "length", "stop", "length", "tool_calls"),
    TEXT: ("stop", "length", "stop", "length"),
    RESPONSES: ("completed", "incomplete", "completed", "incomplete", "completed"),
    MESSAGES: (
        "end_turn",
        "max_tokens",
        "stop_sequence",
        "model_context_window_exceeded",
        "tool_use",
    ),
    OLLAMA: ("stop", "length", "stop", "length", "stop"),
    GENERATE: ("stop", "length", "stop", "length"),
}
both_ways = pytest.mark.parametrize("streams", [False, True], ids=["whole", "streamed"])


@both_ways
@pytest.mark.parametrize("api", APIS)
def test_text_and_how_it_ends(server, api, streams):
    def result(text, limit, **sampling):
        body = asking(api, text, limit, sampling=sampling)
        return summary(api, ask(server, api, body, streams))

    ended, limited, stopped, full = ENDINGS[api][:4]
    stop = {"stop_sequences" if api == MESSAGES else "stop": ["", "o wö"]}
    assert result("a", 9) == ("", GREETING, [], ended, 6)
    assert result("a", 2) == ("", "Hello", [], limited, 2)
    assert result("a", 9, **stop) == ("", "Hell", [], stopped, 3)

    *_, reason, count = result("a" * 4000, 1000, ignore_eos=True)
    assert reason == full and 0 < count < 100


@both_ways
@pytest.mark.parametrize("api", [api for api in APIS if api != TEXT])
def test_reasoning(server, api, streams):
    body = asking(api, "a", 20, model="thinker")
    if api == MESSAGES:
        body["thinking"] = {"type": "enabled", "budget_tokens": 1024}
    reply = ask(server, api, body, streams)
    assert summary(api, reply) == (THOUGHT, GREETING, [], ENDINGS[api][0], 7)


@both_ways
@pytest.mark.parametrize("api", TOOLS)
def test_parallel_calls(server, api, streams):
    reply = ask(server, api, asking(api, "a", 20, model="caller", tools=TOOLS[api]), streams)
    assert summary(api, reply) == ("", "", ARGUMENTS, ENDINGS[api][4], 6)
    assert json.dumps(reply).count('"name": "weather"') == 2 + (api == RESPONSES)


def test_choosing_tools(server):
    nothing = {"type": "object", "properties": {}, "additionalProperties": False}
    clock = {"name": "clock", "parameters": nothing}
    tools = {
        CHAT: [*TOOLS[CHAT], {"type": "function", "function": clock}],
        RESPONSES: [*TOOLS[RESPONSES], {"type": "function", **clock}],
        MESSAGES: [*TOOLS[MESSAGES], {"name": "clock", "input_schema": nothing}],
    }

    def calls(api, model, **fields):
        body = asking(api, "a", 300, model=model, tools=tools[api], **fields)
        return summary(api, server.post(api, body))[2]

    one = {"type": "auto", "disable_parallel_tool_use": True}
    assert calls(CHAT, "caller", parallel_tool_calls=False) == ARGUMENTS[:1]
    assert calls(RESPONSES, "caller", parallel_tool_calls=False) == ARGUMENTS[:1]
    assert calls(MESSAGES, "caller", tool_choice=one) == ARGUMENTS[:1]
    assert calls(CHAT, "caller", tool_choice="none") == []
    assert calls(MESSAGES, "caller", tool_choice={"type": "none"}) == []

    named = {"type": "function", "function": {"name": "clock"}}
    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [named]}}
    assert calls(CHAT, "greeter", tool_choice=named) == [{}]
    assert calls(CHAT, "greeter", tool_choice=allowed, parallel_tool_calls=False) == [{}]
    assert calls(RESPONSES, "greeter", tool_choice={"type": "function", "name": "clock"}) == [{}]
    assert calls(MESSAGES, "greeter", tool_choice=one | {"type": "tool", "name": "clock"}) == [{}]


@both_ways
def test_tools_in_a_namespace_and_with_plain_text(server, streams):
    nothing = {"type": "object", "properties": {}, "additionalProperties": False}
    inner = {"type": "function", "name": "now", "parameters": nothing}
    tools = [{"type": "namespace", "name": "time", "tools": [inner]}]
    body = asking(
        RESPONSES, "a", 300, tools=tools, tool_choice="required", parallel_tool_calls=False
    )
    (call,) = ask(server, RESPONSES, body, streams)["output"]
    assert (call["namespace"], call["name"]) == ("time", "now")

    body = asking(RESPONSES, "a", model="patcher", tools=[{"type": "custom", "name": "patch"}])
    call = ask(server, RESPONSES, body, streams)["output"][0]
    assert (call["type"], call["input"]) == ("custom_tool_call", "a\nb")


def test_a_call_that_is_cut_short_is_not_passed_off_as_whole(server):
    def cut(api):
        return server.post(api, asking(api, "a", 4, model="caller", tools=TOOLS[api]))

    for api in (MESSAGES, OLLAMA):
        assert summary(api, cut(api))[2:4] == (ARGUMENTS[:1], ENDINGS[api][1])
    assert cut(CHAT)["choices"][0]["finish_reason"] == "length"
    assert [item["status"] for item in cut(RESPONSES)["output"]] == ["completed", "incomplete"]


@both_ways
def test_several_replies_share_their_prompt(server, streams):
    reply = ask(server, CHAT, asking(CHAT, "a", n=3), streams)
    said = [choice.get("message") or choice["delta"] for choice in reply["choices"]]
    assert [(each["role"], each["content"]) for each in said] == [("assistant", GREETING)] * 3

    alone = server.post(CHAT, asking(CHAT, "a"))["usage"]
    assert reply["usage"]["total_tokens"] == alone["prompt_tokens"] + 3 * 6

    body = asking(TEXT, ["a", "bc"], 1, n=2, echo=True)
    choices = ask(server, TEXT, body, streams)["choices"]
    assert [choice["text"] for choice in choices] == ["aHel", "aHel", "bcHel", "bcHel"]


@both_ways
def test_log_probabilities(server, streams):
    def reply(api, **fields):
        return ask(server, api, asking(api, "ab", **fields), streams)

    wanted = {"logprobs": True, "top_logprobs": 2}
    entries = reply(CHAT, **wanted)["choices"][0]["logprobs"]["content"]
    assert b"".join(bytes(entry["bytes"]) for entry in entries).decode() == GREETING
    for entry in entries:
        best, second = entry["top_logprobs"]
        assert best.items() <= entry.items() and second["logprob"] < -10 < entry["logprob"] <= 0

    tokens = [entry["token"] for entry in entries]
    content = reply(RESPONSES, top_logprobs=2)["output"][0]["content"][0]
    for other in (content, reply(OLLAMA, **wanted), reply(GENERATE, **wanted)):
        assert [entry["token"] for entry in other["logprobs"]] == tokens

    lists = reply(TEXT, logprobs=2)["choices"][0]["logprobs"]
    assert (lists["tokens"], lists["text_offset"]) == (tokens, [2, 5, 7, 13, 15])
    assert [len(rivals) for rivals in lists["top_logprobs"]] == [2] * 5


def test_the_end_of_a_stream_of_chat(server):
    text = server.expect(200, "POST", CHAT, asking(CHAT, "a", stream=True)).text
    assert text.endswith("}\n\ndata: [DONE]\n\n") and '"usage"' not in text

    events = server.stream(CHAT, asking(CHAT, "b" * 2000, return_progress=True))
    progress = [event["prompt_progress"] for event in events if "prompt_progress" in event]
    assert progress and all(0 < step["processed"] <= step["total"] for step in progress)


def test_tokens(server):
    tokens = server.post("/tokenize", {"content": "aé"})["tokens"]
    assert tokens == [3 + byte for byte in "aé".encode()]
    assert server.post("/detokenize", {"tokens": tokens}) == {"content": "aé"}
    server.post("/detokenize", {"tokens": [99999]}, 400)

    body = {"content": "aé", "with_pieces": True, "add_special": True}
    pieces = [token["piece"] for token in server.post("/tokenize", body)["tokens"]]
    assert pieces == ["<s>", "a", [0xC3], [0xA9]]
    assert server.post(TEXT, asking(TEXT, tokens))["usage"]["prompt_tokens"] == 3
