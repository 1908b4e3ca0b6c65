"""What each API's requests become: the prompt, the sampling, and the refusals."""

import json

import pytest
from serving import (
    APIS,
    GREETING,
    HELLO,
    THOUGHT,
    WEATHER,
    asking,
    message_of,
    serving,
    serving_all,
    write_scripted,
)

CHAT, TEXT, RESPONSES, MESSAGES, OLLAMA, GENERATE = APIS
TOOL = {"type": "function", "function": WEATHER}
CACHED = {"cache_control": {"type": "ephemeral"}}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving_all(tmp_path_factory.mktemp("requests")) as running:
        yield running


def assert_prompt(server, api, body, prompt):
    """All of a prompt but its last token is reused only if the same text has been read before."""
    body = {**asking(api, "", 1), **body}
    server.post(api, body)
    usage = server.post(TEXT, {"prompt": prompt, "max_tokens": 1})["usage"]
    assert usage["prompt_tokens_details"]["cached_tokens"] == usage["prompt_tokens"] - 1

    counts = server.post(api, body)
    counts = counts.get("usage", counts)
    keys = ("prompt_tokens", "input_tokens", "cache_read_input_tokens", "prompt_eval_count")
    assert sum(counts.get(key, 0) for key in keys) == usage["prompt_tokens"]


def text(words, kind="text", **more):
    return {"type": kind, "text": words, **more}


def tool_loop_prompt(mark):
    return (
        f"<|system|>{json.dumps(TOOL)}<|end|><|system|>{mark}\nBe brief.<|end|>"
        "<|user|>Rain?<|end|><|assistant|><think>Look.</think>Wait.<tool_call>\n"
        '{"name": "weather", "arguments": {"city": "Oslo"}}\n</tool_call><|end|>'
        "<|tool|>Wet<|end|><|user|>So?<|end|><|assistant|>"
    )


def test_a_chat_as_agents_send_it(server):
    call = {"name": "weather", "arguments": '{"city":"Oslo"}'}
    messages = [
        {"role": "system", "content": [text("chat", **CACHED), text("Be brief.")]},
        {"role": "user", "content": [text("Rain?")]},
        {
            "role": "assistant",
            "content": "Wait.",
            "reasoning_content": "Look.",
            "refusal": None,
            "function_call": None,
            "tool_calls": [{"id": "call_1", "type": "function", "function": call}],
        },
        {"role": "tool", "tool_call_id": "call_1", "content": [text("Wet")]},
        {"role": "user", "content": "So?"},
    ]
    idle = {"user": "me", "store": False, "stop": None, "prompt_cache_key": "a", "mirostat": 0}
    body = {"messages": messages, "tools": [TOOL | CACHED], "tool_choice": "auto", **idle}
    assert_prompt(server, CHAT, body, tool_loop_prompt("chat"))


def test_a_request_as_codex_sends_it(server):
    items = [
        {"type": "message", "role": "user", "content": [text("Rain?", "input_text")]},
        {"type": "reasoning", "summary": [], "content": [text("Look.", "reasoning_text")]},
        {"type": "message", "role": "assistant", "content": [text("Wait.", "output_text")]},
        {
            "type": "function_call",
            "call_id": "c",
            "name": "weather",
            "arguments": '{"city":"Oslo"}',
        },
        {"type": "function_call_output", "call_id": "c", "output": "Wet"},
        {"role": "user", "content": "So?"},
    ]
    body = {
        "instructions": "codex\nBe brief.",
        "input": items,
        "tools": [{"type": "function", "strict": False, **WEATHER}, {"type": "web_search"}],
        "tool_choice": "auto",
        "parallel_tool_calls": False,
        "reasoning": {"summary": "auto"},
        "include": ["reasoning.encrypted_content"],
        "store": False,
        "prompt_cache_key": "a",
    }
    assert_prompt(server, RESPONSES, body, tool_loop_prompt("codex"))


def test_a_request_as_claude_code_sends_it(server):
    own = [
        {"type": "thinking", "thinking": "Look.", "signature": "x"},
        text("Wait."),
        {"type": "tool_use", "id": "toolu_1", "name": "weather", "input": {"city": "Oslo"}},
    ]
    result = {"type": "tool_result", "tool_use_id": "toolu_1", "content": [text("Wet")]}
    tool = {"name": "weather", "description": WEATHER["description"], **CACHED}
    body = {
        "system": [
            text("x-anthropic-billing-header: cc_version=2; cch=1a2b3;"),
            text("claude"),
            text("Be brief.", **CACHED),
        ],
        "messages": [
            {"role": "user", "content": "Rain?"},
            {"role": "assistant", "content": own},
            {"role": "user", "content": [result, text("So?", **CACHED)]},
        ],
        "tools": [{**tool, "input_schema": WEATHER["parameters"]}],
        "thinking": {"type": "adaptive"},
        "metadata": {"user_id": "me"},
        "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
    }
    assert_prompt(server, f"{MESSAGES}?beta=true", body, tool_loop_prompt("claude"))

    count = server.post(f"{MESSAGES}/count_tokens", body)["input_tokens"]
    usage = server.post(TEXT, {"prompt": tool_loop_prompt("claude"), "max_tokens": 1})["usage"]
    assert count == usage["prompt_tokens"]


def test_a_chat_as_ollamas_clients_send_it(server):
    calls = [{"function": {"name": "weather", "arguments": {"city": "Oslo"}}}]
    messages = [
        {"role": "system", "content": "ollama\nBe brief."},
        {"role": "user", "content": "Rain?", "images": []},
        {"role": "assistant", "content": "Wait.", "thinking": "Look.", "tool_calls": calls},
        {"role": "tool", "tool_name": "weather", "content": "Wet"},
        {"role": "user", "content": "So?"},
    ]
    options = {"num_ctx": 8192, "num_predict": 1, "typical_p": 1.0}
    body = {"messages": messages, "tools": [TOOL], "keep_alive": "5m", "options": options}
    assert_prompt(server, OLLAMA, body, tool_loop_prompt("ollama"))


def turns(*texts):
    return [{"role": ("user", "assistant")[i % 2], "content": t} for i, t in enumerate(texts)]


NO_THOUGHT = "<|end|><|assistant|><think></think>"


@pytest.mark.parametrize(
    ("api", "body", "prompt"),
    [
        (CHAT, {"messages": turns("a"), "reasoning_effort": "none"}, f"<|user|>a{NO_THOUGHT}"),
        (
            CHAT,
            {"messages": turns("b"), "chat_template_kwargs": {"enable_thinking": False}},
            f"<|user|>b{NO_THOUGHT}",
        ),
        (RESPONSES, {"input": "c", "reasoning": {"effort": "none"}}, f"<|user|>c{NO_THOUGHT}"),
        (MESSAGES, {"messages": turns("d")}, f"<|user|>d{NO_THOUGHT}"),
        (OLLAMA, {"messages": turns("e"), "think": False}, f"<|user|>e{NO_THOUGHT}"),
        (
            CHAT,
            {"messages": turns("f", "So"), "continue_final_message": True},
            "<|user|>f<|end|><|assistant|>So",
        ),
        (MESSAGES, {"messages": turns("g", "So")}, "<|user|>g<|end|><|assistant|>So"),
        (OLLAMA, {"messages": turns("h", "So")}, "<|user|>h<|end|><|assistant|>So"),
        (GENERATE, {"prompt": "raw text", "raw": True}, "raw text"),
        (
            GENERATE,
            {"prompt": "i", "system": "j"},
            "<|system|>j<|end|><|user|>i<|end|><|assistant|>",
        ),
        # Half of an emoji, as JavaScript leaves when it shortens a text.
        (CHAT, {"messages": turns("k\ud83d🙂")}, "<|user|>k\ufffd🙂<|end|><|assistant|>"),
    ],
)
def test_the_prompt(server, api, body, prompt):
    assert_prompt(server, api, body, prompt)


def test_thinking_that_is_not_shown_still_comes_back(server):
    body = asking(MESSAGES, "hide", model="thinker", thinking={"type": "adaptive"})
    body["thinking"]["display"] = "omitted"
    content = server.post(MESSAGES, body)["content"]
    assert content[0]["thinking"] == ""
    deltas = [event["delta"] for event in server.stream(MESSAGES, body) if "delta" in event]
    assert deltas[0] == {"type": "signature_delta", "signature": content[0]["signature"]}

    prompt = f"<|user|>hide<|end|><|assistant|><think>{THOUGHT}</think>{GREETING}<|end|><|user|>a"
    assert_prompt(server, MESSAGES, {"messages": turns("hide", content, "a")}, prompt + NO_THOUGHT)


def test_a_response_goes_on_from_an_earlier_one(server):
    first = server.post(RESPONSES, asking(RESPONSES, "first", instructions="Not kept."))
    assert server.get(f"{RESPONSES}/{first['id']}") == first

    said = f"<|assistant|>{GREETING}<|end|><|user|>next<|end|><|assistant|>"
    body = {"previous_response_id": first["id"], "input": "next"}
    assert_prompt(server, RESPONSES, body, f"<|user|>first<|end|>{said}")

    reference = {"type": "item_reference", "id": first["output"][0]["id"]}
    items = [*turns("by id"), reference, *turns("next")]
    assert_prompt(server, RESPONSES, {"input": items}, f"<|user|>by id<|end|>{said}")

    server.expect(200, "DELETE", f"{RESPONSES}/{first['id']}")
    assert "was not found" in message_of(RESPONSES, server.post(RESPONSES, body, 404))
    unkept = server.post(RESPONSES, asking(RESPONSES, "a", store=False))
    server.get(f"{RESPONSES}/{unkept['id']}", 404)


def test_sampling_fields_take_effect(server):
    def texts(**fields):
        body = {"prompt": "a", "temperature": 100, "top_k": 0, "top_p": 1, "min_p": 0, **fields}
        return [choice["text"] for choice in server.post(TEXT, body)["choices"]]

    assert texts(seed=5, n=3) == texts(seed=5, n=3)
    assert len(set(texts(seed=5, n=3))) == 3
    assert texts(seed=5) != texts(seed=9) and texts() != texts()
    for narrow in ({"temperature": 0}, {"top_k": 1}, {"top_p": 0}, {"top_p": 0.01}, {"min_p": 1}):
        assert texts(**narrow) == [GREETING], narrow

    hel, letter = 259, 3 + ord("x")
    assert not texts(temperature=0, logit_bias={hel: -100})[0].startswith("Hel")
    assert texts(temperature=0, logit_bias={letter: 100}, max_tokens=1) in (["x"], ["Hel"])
    assert texts(temperature=0, ignore_eos=True, max_tokens=11) == [GREETING * 2]


SCHEMA = {"type": "object", "properties": {"a": {"const": 0.1}}, "required": ["a"]}
SCHEMA["additionalProperties"] = False


def test_a_schema_binds_the_reply(server):
    chat = {"type": "json_schema", "json_schema": {"name": "n", "schema": SCHEMA}}
    flat = {"format": {"type": "json_schema", "schema": SCHEMA}}

    def ask(api, **fields):
        # The model has no wish for any byte, and would otherwise begin to reason with "<".
        brace = {"logit_bias": {3 + ord("{"): 1}}
        return server.post(api, asking(api, "a", 200, sampling=brace, **fields))

    texts = [
        ask(CHAT, response_format=chat)["choices"][0]["message"]["content"],
        ask(TEXT, json_schema=SCHEMA)["choices"][0]["text"],
        ask(RESPONSES, text=flat)["output"][0]["content"][0]["text"],
        ask(MESSAGES, output_config=flat)["content"][0]["text"],
        ask(OLLAMA, format=SCHEMA)["message"]["content"],
        ask(GENERATE, format=SCHEMA)["response"],
    ]
    assert list(map(json.loads, texts)) == [{"a": 0.1}] * len(APIS)
    assert ask(TEXT, grammar='root ::= "yes"')["choices"][0]["text"] == "yes"
    assert ask(TEXT, regex="no{2}")["choices"][0]["text"] == "noo"


IMAGE = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "file:///a"}}]}]
NAMED = {"type": "function", "function": {"name": "other"}}
GRAMMAR_TOOL = {"type": "custom", "name": "patch", "format": {"type": "grammar"}}
UNENFORCEABLE = {"type": "array", "items": {"type": "object"}, "uniqueItems": True}


@pytest.mark.parametrize(
    ("api", "fields", "words"),
    [
        (CHAT, {"messages": []}, "'messages' is required"),
        (CHAT, {"messages": "Hi"}, "'messages' must be a list"),
        (CHAT, {"messages": [*HELLO, 3]}, "messages[1] must be an object"),
        (CHAT, {"messages": [{"role": "king", "content": "a"}]}, "messages[0]: 'role' must be"),
        (CHAT, {"messages": [{"role": "user"}]}, "'content' is required"),
        (CHAT, {"messages": IMAGE}, "image 1: no URL is fetched"),
        (CHAT, {"temperature": -1}, "'temperature' must be a number from 0"),
        (CHAT, {"top_p": "1"}, "'top_p' must be a number"),
        (CHAT, {"max_tokens": 0}, "'max_tokens' must be a whole number above 0"),
        (CHAT, {"max_tokens": "9"}, "'max_tokens' must be"),
        (CHAT, {"n": 129}, "'n' must be a whole number from 1 to 128"),
        (CHAT, {"stream": "yes"}, "'stream' must be true or false"),
        (CHAT, {"stop": [1]}, "'stop' must be a string"),
        (CHAT, {"top_logprobs": 2}, "needs 'logprobs'"),
        (CHAT, {"logit_bias": {"999999": 1}}, "999999"),
        (CHAT, {"logit_bias": {"a": 1}}, "'logit_bias' must map"),
        (CHAT, {"mirostat": 2}, "'mirostat' is not supported"),
        (CHAT, {"functions": [WEATHER]}, "use 'tools'"),
        (CHAT, {"modalities": ["text", "audio"]}, "'modalities' is not supported"),
        (CHAT, {"web_search_options": {}}, "'web_search_options' is not supported"),
        (CHAT, {"tool_choice": "required"}, "there are no tools"),
        (CHAT, {"tools": [TOOL], "tool_choice": NAMED}, "'other', which isn't among"),
        (CHAT, {"chat_template_kwargs": {"messages": []}}, "may not set 'messages'"),
        (CHAT, {"response_format": {"type": "xml"}}, "not 'xml'"),
        (CHAT, {"response_format": {"type": "json_object"}, "regex": "a"}, "only one"),
        (CHAT, {"json_schema": UNENFORCEABLE}, "uniqueItems"),
        (TEXT, {"prompt": None}, "'prompt' must be"),
        (TEXT, {"prompt": [2**32 + 5]}, "token 4294967301"),
        (TEXT, {"prompt": "a\0b"}, "U+0000"),
        (TEXT, {"prompt": ["a"] * 65, "n": 2}, "128 replies at most"),
        (TEXT, {"suffix": "a"}, "'suffix' is not supported"),
        (TEXT, {"best_of": 2}, "'best_of' is not supported"),
        (TEXT, {"echo": True, "logprobs": 0}, "'echo' is not supported"),
        (RESPONSES, {"input": []}, "'input' is required"),
        (RESPONSES, {"input": [{"type": "computer_call"}]}, "type 'computer_call'"),
        (RESPONSES, {"tools": [{"type": "web_search"}]}, "type 'web_search'"),
        (RESPONSES, {"tools": [GRAMMAR_TOOL]}, "with a grammar"),
        (RESPONSES, {"background": True}, "'background' is not supported"),
        (MESSAGES, {"messages": [{"role": "user", "content": [{"type": "image"}]}]}, "'source'"),
        (MESSAGES, {"tools": [{"name": "a"}]}, "'input_schema' is required"),
        (MESSAGES, {"tool_choice": "auto"}, "'tool_choice' must be an object"),
        (MESSAGES, {"mcp_servers": [{"url": "a"}]}, "'mcp_servers' is not supported"),
        (OLLAMA, {"messages": [{**HELLO[0], "images": ["AA=="]}]}, "takes only text"),
        (MESSAGES, {"context_management": {"edits": [{"type": "compact"}]}}, "type 'compact'"),
        (OLLAMA, {"format": "xml"}, "'format' must be"),
        (GENERATE, {"context": [1]}, "use /api/chat"),
        (GENERATE, {"options": {"typical_p": 0.5}}, "'typical_p' is not supported"),
    ],
)
def test_a_refusal_names_its_cause(server, api, fields, words):
    assert words in message_of(api, server.post(api, asking(api, "a") | fields, 400))


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("streams", [False, True])
def test_a_prompt_that_is_too_long(server, api, streams):
    error = server.post(api, asking(api, "a" * 5000, stream=streams), 400)
    message = message_of(api, error)
    if api == MESSAGES:
        assert message.startswith("prompt is too long: 50") and message.endswith("> 4096 maximum")
    else:
        assert "maximum context length is 4096 tokens" in message
    if api in (CHAT, TEXT, RESPONSES):
        assert error["error"]["code"] == "context_length_exceeded"


@pytest.mark.parametrize("api", [TEXT, MESSAGES])
def test_a_vast_prompt_is_refused_from_its_beginning(server, api):
    """The rest has three tokens to a byte, so the count shows that it was never read."""
    error = server.post(api, asking(api, "a" * 100_000 + " " * 14_900_000), 400)
    assert " 15000000 tokens" in message_of(api, error)


def test_codex_learns_of_it_from_the_stream(server):
    body = asking(RESPONSES, "a" * 5000)
    last = server.stream(RESPONSES, body, {"originator": "codex_cli_rs"})[-1]
    assert last["type"] == "response.failed"
    assert last["response"]["error"]["code"] == "context_length_exceeded"


@pytest.mark.parametrize("api", APIS)
def test_bodies_that_are_no_requests(server, api):
    for body, words in [
        (b"", "is empty"),
        (b"[]", "must be a JSON object"),
        (b'{"a": }', "line 1, column 7"),
        (b'{"a": "\xff"}', "UTF-8"),
        (b'{"a": "\\', "isn't JSON"),
        (b"[" * 100_000, "nested more than 128"),
    ]:
        assert words in message_of(api, server.post(api, body, 400))
    assert "'nope' not found" in message_of(
        api, server.post(api, asking(api, "a", model="nope"), 404)
    )


def test_json_as_other_programs_write_it(server):
    schema = {"type": "object", "properties": {"a": {"type": "integer", "maximum": 2**64 - 1}}}
    tools = [{"type": "function", "function": {"name": "a", "parameters": schema}}]
    body = json.dumps(asking(CHAT, "[" * 200 + "\0", tools=tools), indent=1).replace("\n", "\r\n")
    reply = server.post(CHAT, body.encode("utf-8-sig"))
    assert reply["choices"][0]["message"]["content"] == GREETING


def test_a_template_may_not_drop_a_message_in_silence():
    model = write_scripted("greeter", template="{{ messages[-1].content }}")
    with serving(model) as server:
        error = server.post(CHAT, {"messages": turns("one", "two", "three")}, 400)
        assert "leaves out message 1" in message_of(CHAT, error)
