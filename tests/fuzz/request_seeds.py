"""Inputs for the target `requests`: a request to each API that uses most of its fields."""

import json

SCHEMA = {"type": "object", "properties": {"a": {"maximum": 2**64, "const": 0.1}}}
FUNCTION = {"name": "f", "description": "d", "parameters": SCHEMA, "strict": True}
TOOLS = [{"type": "function", "function": FUNCTION}]
PARTS = [{"type": "text", "text": "a\ud83d"}, {"type": "refusal", "refusal": "b"}]
CALLS = [{"id": "c", "function": {"name": "f", "arguments": {"a": 1}}}]
SAMPLING = {"temperature": 0.5, "top_k": 3, "seed": 1, "stop": ["x"], "logit_bias": {"1": -100}}
FORMAT = {"format": {"type": "json_schema", "schema": SCHEMA}}
MESSAGES = [
    {"role": "user", "content": PARTS, "name": "n"},
    {"role": "assistant", "reasoning": "r", "thinking": "r", "tool_calls": CALLS},
    {"role": "tool", "tool_call_id": "c", "tool_name": "f", "content": "t"},
]
ALLOWED = {
    "type": "allowed_tools",
    "mode": "required",
    "tools": [{"type": "function", "name": "f"}],
}
ITEMS = [
    {"role": "developer", "content": PARTS},
    {"type": "reasoning", "summary": [{"text": "r"}]},
    {"type": "function_call", "call_id": "c", "name": "f", "namespace": "n", "arguments": "{}"},
    {"type": "custom_tool_call", "call_id": "d", "name": "g", "input": "i"},
    {"type": "function_call_output", "call_id": "c", "output": PARTS},
]
FLAT_TOOLS = [
    {"type": "function", **FUNCTION},
    {"type": "custom", "name": "g"},
    {"type": "namespace", "name": "n", "tools": [{"type": "function", **FUNCTION}]},
    {"type": "web_search"},
]
DOCUMENT = {"type": "document", "title": "t", "source": {"type": "text", "data": "d"}}
RESULT = {"type": "tool_result", "tool_use_id": "c", "is_error": True, "content": [DOCUMENT]}
USE = {"type": "tool_use", "id": "c", "name": "f", "input": {"a": 1}}
TURNS = [
    {"role": "assistant", "content": [{"type": "thinking", "thinking": "r"}, USE]},
    {"role": "user", "content": [RESULT, {"type": "search_result", "content": PARTS}]},
    {"role": "assistant", "content": "a"},
]
LOGPROBS = {"logprobs": True, "top_logprobs": 2}

# In the order of the target's table.
BODIES = [
    {"messages": MESSAGES, "tools": TOOLS, "tool_choice": ALLOWED, "n": 2, **LOGPROBS, **SAMPLING},
    {"prompt": ["a", [1, 2]], "logprobs": 2, "max_tokens": 3, "grammar": "g", **SAMPLING},
    {"input": ITEMS, "tools": FLAT_TOOLS, "text": FORMAT, "top_logprobs": 1, "instructions": "i"},
    {
        "system": PARTS,
        "messages": TURNS,
        "tools": [{"name": "f", "input_schema": SCHEMA, "input_examples": [{}]}],
        "tool_choice": {"type": "tool", "name": "f"},
        "thinking": {"type": "enabled", "budget_tokens": 9},
        "output_config": {"effort": "max", **FORMAT},
    },
    {"messages": MESSAGES, "tools": TOOLS, "format": SCHEMA, "options": SAMPLING, **LOGPROBS},
    {"prompt": "a", "system": "s", "think": "low", "format": "json", "keep_alive": "0s"},
]
EVENTS = '0\n1a\n3think\n1b\n2text\n4f\n5{"a": 0.1}\n4g\n5{"input": "i"}\n4n__f\n5{'

REQUEST_SEEDS = [
    bytes([api]) + f"{json.dumps({**body, 'stream': streams})}\0{EVENTS}".encode()
    for api, body in enumerate(BODIES)
    for streams in (False, True)
]
