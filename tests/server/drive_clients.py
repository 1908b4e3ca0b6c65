"""Uses a server through an official client: drive_clients.py CLIENT KIND URL. KIND says whether it
has serving.py's scripted models, a real one, or an embedding model. The client checks
 each reply's types."""

import json
import math
import sys

client_name, kind, url = sys.argv[1:]
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CAPITAL = [{"role": "user", "content": "What is the capital of France?"}]
QUESTION = [{"role": "user", "content": "What is the weather in Oslo?"}]
TOO_LONG = [{"role": "user", "content": "a " * 5000}]
CITY = {
    "type": "object",
    "properties": {"city": {"type": "string", "enum": ["Oslo", "Paris"]}},
    "required": ["city"],
    "additionalProperties": False,
}
if kind == "scripted":
    CITY = {"type": "object"}
WEATHER = {"name": "weather", "description": "Tells the weather in a city.", "parameters": CITY}
TOOLS = [{"type": "function", "function": WEATHER}]
RESULT = "It is 17 degrees in Oslo."
# Left to itself, so small a model would only call the tool again.
DEGREES = {
    "type": "object",
    "properties": {"degrees": {"type": "integer"}},
    "required": ["degrees"],
}
CITIES = ["Zürich", "Oslo"]
STRICT = {"api_key": "key", "max_retries": 0, "_strict_response_validation": True}


def error_from(kind, call, **arguments):
    try:
        call(**arguments)
    except kind as error:
        return error
    raise AssertionError(f"no {kind.__name__}")


def use_openai():
    import openai

    client = openai.OpenAI(base_url=f"{url}/v1", **STRICT)
    model = client.models.list().data[0].id
    error = error_from(
        openai.BadRequestError, client.chat.completions.create, model=model, messages=TOO_LONG
    )
    assert error.code == "context_length_exceeded"
    error_from(openai.NotFoundError, client.responses.create, model="nope", input="a")

    def chat(streams, **fields):
        if not streams:
            return client.chat.completions.create(temperature=0, **fields).choices[0]
        with client.chat.completions.stream(temperature=0, **fields) as stream:
            return stream.until_done().current_completion_snapshot.choices[0]

    def respond(streams, **fields):
        if not streams:
            return client.responses.create(temperature=0, **fields)
        with client.responses.stream(temperature=0, **fields) as stream:
            return [event.response for event in stream if hasattr(event, "response")][-1]

    flat_tools = [{"type": "function", "strict": False, **WEATHER}]
    for streams in (False, True):
        if kind == "scripted":
            thought = chat(streams, model="thinker", messages=QUESTION, logprobs=True)
            assert thought.message.reasoning_content == "Let me see." and thought.logprobs.content
            calls = chat(streams, model="caller", messages=QUESTION, tools=TOOLS).message.tool_calls
            assert [json.loads(call.function.arguments)["city"] for call in calls] == CITIES
            assert len({call.id for call in calls}) == 2

            thought = respond(streams, model="thinker", input="a", top_logprobs=1)
            assert thought.output[0].content[0].text == "Let me see."
            assert thought.output_text == "Hello wörld 🙂!?"
            calls = respond(streams, model="caller", input="a", tools=flat_tools).output
            assert [json.loads(call.arguments)["city"] for call in calls] == CITIES
            continue

        assert "Paris" in chat(streams, model=MODEL, messages=CAPITAL, max_tokens=8).message.content

        named = {"type": "function", "function": {"name": "weather"}}
        asked = chat(streams, model=MODEL, messages=QUESTION, tools=TOOLS, tool_choice=named)
        (call,) = asked.message.tool_calls
        assert asked.finish_reason == "tool_calls"
        assert json.loads(call.function.arguments) == {"city": "Oslo"}
        result = {"role": "tool", "tool_call_id": call.id, "content": RESULT}
        messages = [*QUESTION, asked.message, result]
        wanted = {"type": "json_schema", "json_schema": {"name": "answer", "schema": DEGREES}}
        fields = {"tool_choice": "none", "response_format": wanted, "max_tokens": 24}
        told = chat(streams, model=MODEL, messages=messages, tools=TOOLS, **fields)
        assert "17" in told.message.content, told

        named = {"type": "function", "name": "weather"}
        asked = respond(streams, model=MODEL, input=QUESTION, tools=flat_tools, tool_choice=named)
        (call,) = asked.output
        assert json.loads(call.arguments) == {"city": "Oslo"}
        result = {"type": "function_call_output", "call_id": call.call_id, "output": RESULT}
        fields = {"previous_response_id": asked.id, "tool_choice": "none", "max_output_tokens": 24}
        fields["text"] = {"format": {"type": "json_schema", "name": "answer", "schema": DEGREES}}
        told = respond(streams, model=MODEL, input=[result], tools=flat_tools, **fields)
        assert "17" in told.output_text, told

    # The client's type for a chunk of these has no room for a finish_reason that is still null.
    lenient = openai.OpenAI(base_url=f"{url}/v1", api_key="key")
    fields = {"model": model, "prompt": "One, two,", "max_tokens": 3, "temperature": 0}
    whole = client.completions.create(logprobs=1, **fields).choices[0]
    chunks = lenient.completions.create(stream=True, **fields)
    assert "".join(chunk.choices[0].text for chunk in chunks) == whole.text != ""


def use_anthropic():
    import anthropic

    client = anthropic.Anthropic(base_url=url, **STRICT)
    model = client.models.list().data[0].id
    assert client.messages.count_tokens(model=model, messages=TOO_LONG).input_tokens > 5000
    error = error_from(
        anthropic.BadRequestError,
        client.messages.create,
        model=model,
        messages=TOO_LONG,
        max_tokens=1,
    )
    assert "prompt is too long" in error.message

    def ask(streams, max_tokens=24, **fields):
        fields.update(max_tokens=max_tokens, extra_body={"temperature": 0})
        if not streams:
            return client.messages.create(**fields)
        with client.messages.stream(**fields) as stream:
            return stream.get_final_message()

    tools = [{"name": "weather", "description": WEATHER["description"], "input_schema": CITY}]
    for streams in (False, True):
        if kind == "scripted":
            thinking = {"type": "adaptive"}
            thought, said = ask(
                streams, model="thinker", messages=QUESTION, thinking=thinking
            ).content
            assert (thought.thinking, said.text) == ("Let me see.", "Hello wörld 🙂!?")
            calls = ask(streams, model="caller", messages=QUESTION, tools=tools).content
            assert [call.input["city"] for call in calls] == CITIES
            continue

        assert "Paris" in ask(streams, 8, model=MODEL, messages=CAPITAL).content[0].text

        named = {"type": "tool", "name": "weather", "disable_parallel_tool_use": True}
        asked = ask(streams, 60, model=MODEL, messages=QUESTION, tools=tools, tool_choice=named)
        (call,) = asked.content
        assert (asked.stop_reason, call.input) == ("tool_use", {"city": "Oslo"})
        result = {"type": "tool_result", "tool_use_id": call.id, "content": RESULT}
        messages = [*QUESTION, {"role": "assistant", "content": asked.content}]
        messages.append({"role": "user", "content": [result]})
        wanted = {"format": {"type": "json_schema", "schema": DEGREES}}
        fields = {"tool_choice": {"type": "none"}, "output_config": wanted}
        told = ask(streams, model=MODEL, messages=messages, tools=tools, **fields)
        assert "17" in told.content[0].text and told.usage.cache_read_input_tokens, told


def use_ollama():
    import ollama

    client = ollama.Client(url)
    model = client.list().models[0].model
    assert "tools" in client.show(model).capabilities
    assert client.ps().models[0].model == model
    assert error_from(ollama.ResponseError, client.chat, model="nope").status_code == 404

    def chat(streams, limit=40, **fields):
        options = {"temperature": 0, "num_predict": limit}
        reply = client.chat(stream=streams, options=options, **fields)
        pieces = [piece.message for piece in (reply if streams else [reply])]
        return ollama.Message(
            role="assistant",
            content="".join(piece.content for piece in pieces),
            thinking="".join(piece.thinking or "" for piece in pieces),
            tool_calls=[call for piece in pieces for call in piece.tool_calls or []],
        )

    for streams in (False, True):
        if kind == "scripted":
            assert chat(streams, model="thinker", messages=QUESTION).thinking == "Let me see."
            calls = chat(streams, model="caller", messages=QUESTION, tools=TOOLS).tool_calls
            assert [call.function.arguments["city"] for call in calls] == CITIES
            continue

        options = {"temperature": 0, "num_predict": 8}
        reply = client.generate(MODEL, CAPITAL[0]["content"], stream=streams, options=options)
        assert "Paris" in "".join(piece.response for piece in (reply if streams else [reply]))

        # This API can't demand a call, and so small a model makes none unless its reply is begun.
        begun = {"role": "assistant", "content": "<tool_call>"}
        asked = chat(streams, model=MODEL, messages=[*QUESTION, begun], tools=TOOLS)
        assert [call.function.arguments for call in asked.tool_calls] == [{"city": "Oslo"}], asked
        messages = [*QUESTION, asked, {"role": "tool", "tool_name": "weather", "content": RESULT}]
        messages.append({"role": "assistant", "content": "In Oslo it is"})
        told = chat(streams, 8, model=MODEL, messages=messages, tools=TOOLS)
        assert "17" in told.content, told


def use_for_embeddings():
    import ollama
    import openai

    texts = ["Mars is red.", "Hi"]
    client = openai.OpenAI(base_url=f"{url}/v1", **STRICT)
    plain = client.embeddings.create(model="bert", input=texts, encoding_format="float")
    rows = ollama.Client(url).embed("bert", texts).embeddings
    assert [item.embedding for item in plain.data] == rows and len(rows[0]) == 32
    assert len(ollama.Client(url).embeddings("bert", "Hi").embedding) == 32
    error = error_from(
        openai.BadRequestError, client.embeddings.create, model="bert", input="a " * 99
    )
    assert error.code == "context_length_exceeded"

    # It asks for base64 by default, which its own strict types don't allow.
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="key")
    packed = client.embeddings.create(model="bert", input=texts)
    assert math.dist(packed.data[1].embedding, rows[1]) < 1e-7
    short = client.embeddings.create(model="bert", input="Hi", dimensions=8)
    assert len(short.data[0].embedding) == 8


if kind == "embedding":
    use_for_embeddings()
else:
    {"openai": use_openai, "anthropic": use_anthropic, "ollama": use_ollama}[client_name]()
