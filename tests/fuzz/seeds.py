"""Writes a small folder to work in, and first inputs for each target. Usage: seeds.py FOLDER"""

import base64
import json
import math
import random
import sys
from pathlib import Path

TESTS = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(TESTS / "support"), str(TESTS / "engine/constraints")]
from conversations import VARIABLES  # noqa: E402
from formats import Tensor, gguf_bytes, safetensors_bytes, write_folder  # noqa: E402
from random_schemas import random_schema  # noqa: E402
from request_seeds import REQUEST_SEEDS  # noqa: E402
from tiny_families import FAMILIES, family  # noqa: E402
from tiny_models import FIXTURES, gguf_vocabulary, llama_gguf, tokenizer_json  # noqa: E402

SHRINK = 16
PATTERNS = [r"(?i)[^a-f\s]+\.x{2,40}", r"^(?=.*1)(?!a)(ab|\u00e9*?)+$", r"(?<n>\x41|[]-a]){,3}\pZ"]
GRAMMARS = [
    'root ::= root "+" root | "(" root ")" | [0-9]{1,3} # sums\n\0(1+',
    'root ::= a* "\\n"\na ::= (b | "\\u00e9")?\nb ::= [^\\]a-z] a{2,} | .',
    'root ::= <[5,9-20]> !<[7]>* "a"',
]


def small_tokenizer(name):
    whole = tokenizer_json(name)
    vocabulary = list(whole["model"]["vocab"])
    kept = vocabulary[:3] + vocabulary[-22:] + ["a", "t", "h", "th"]
    model = {"vocab": {piece: i for i, piece in enumerate(kept)}, "merges": [["t", "h"]]}
    return {**whole, "model": {**whole["model"], **model}}


def shrunk(tensors):
    """The first layer, with every large size divided."""
    shapes = {
        name: [size // SHRINK if size >= SHRINK else size for size in tensor.shape]
        for name, tensor in tensors.items()
        if ".0." in name or not any(part.isdigit() for part in name.split("."))
    }
    return {
        name: Tensor("f16", shape, bytes(2 * math.prod(shape))) for name, shape in shapes.items()
    }


def safetensors_seed(name):
    config, _, tensors = family(name)
    for key in ("hidden_size", "intermediate_size", "moe_intermediate_size", "head_dim"):
        config.update({key: config[key] // SHRINK} if key in config else {})
    config.update(num_hidden_layers=1, state_size=1)
    return json.dumps(config).encode() + b"\0" + safetensors_bytes(shrunk(tensors))


def gguf_seed(vocabulary):
    keys, tensors = llama_gguf("f16")
    sizes = {"block_count": 1, "embedding_length": 4, "feed_forward_length": 8}
    sizes.update({"attention.head_count": 2, "attention.head_count_kv": 1})
    keys.update({f"llama.{key}": size for key, size in sizes.items()})
    keys.update(gguf_vocabulary(vocabulary), **{"tokenizer.chat_template": "{{ messages }}"})
    keys = {key: v[:3] + v[-22:] if isinstance(v, list) else v for key, v in keys.items()}
    return gguf_bytes(keys, shrunk(tensors))


def reply_seeds():
    """For each format, a reply in every format, so that most are malformed."""
    schema = {"properties": {"a": {"type": "string"}, "b": {"type": ["array", "null"]}}}
    call = {"id": "1", "function": {"name": "f", "arguments": '{"a": "x"}'}}
    turns = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "r"}]
    conversation = {
        "tools": [{"function": {"name": "f", "description": "", "parameters": schema}}],
        "messages": [{"role": "user", "content": "q"}, *turns],
    }
    replies = [
        'é</ponder><act>{"tool": "f", "with": {"a": "\\u00e9", "b": [1e3]}}</act>',
        '{"name": "f", "parameters": {}}[TOOL_CALLS][{"name": "f", "arguments": {}}]',
        "<think>a</think><tool_call><function=f><parameter=b>[None]</parameter></function>",
        "<tool_call>f<arg_key>a</arg_key><arg_value>x</arg_value></tool_call><|do|>[f(a='')]",
        '<|tool_call>call:f{a:<|"|>x<|"|>}<tool_call|>[THINK]a[/THINK][TOOL_CALLS]f[ARGS]{}',
        "<|channel|>analysis<|message|>a<|end|><|channel|>commentary to=functions.f<|message|>{}",
    ]
    paths = sorted((FIXTURES / "reply_formats").glob("*.jinja"))
    start = f"\0{json.dumps(conversation)}\0@\0"
    return [(path.read_text() + start + reply).encode() for path in paths for reply in replies]


snippets = json.loads((FIXTURES / "templates.json").read_text())["snippets"]
variants = json.loads((FIXTURES / "tokenizers.json").read_text())["variants"]
images = json.loads((FIXTURES / "images.json").read_text())["files"]
seeds = {
    "gguf": [gguf_seed(name) for name in ("llama", "falcon", "qwen2")],
    "safetensors": [safetensors_seed(name) for name in FAMILIES],
    "tokenizer": [f"{json.dumps(small_tokenizer(name))}\0 the</s>é1".encode() for name in variants],
    "template": [f"{text}\0{json.dumps(VARIABLES)}".encode() for text, _ in snippets],
    "requests": REQUEST_SEEDS,
    "image": [base64.b64decode(data) for data, _ in images.values()],
}
constraints = {
    "schema": [json.dumps(random_schema(random.Random(seed), 2)).encode() for seed in range(60)],
    "regex": [pattern.encode() for pattern in PATTERNS],
    "grammar": [grammar.encode() for grammar in GRAMMARS],
    "reply": reply_seeds(),
}
for target, inputs in (seeds | constraints).items():
    # A constraint needs a token for each byte, and one that ends a reply.
    tokenizer = tokenizer_json("gpt-2") if target in constraints else small_tokenizer("gpt-2")
    config = {"eos_token_id": 1} if target in constraints else {}
    folder = write_folder(Path(sys.argv[1], target), config, tokenizer, {})
    if target == "reply":
        markers = ["<|channel|>", "<|message|>", "[TOOL_CALLS]", "[ARGS]", '<|"|>', "[THINK]"]
        settings = json.dumps({"additional_special_tokens": markers})
        (folder / "tokenizer_config.json").write_text(settings)
    (folder / "inputs").mkdir(exist_ok=True)
    for i, data in enumerate(inputs):
        (folder / f"inputs/{i}").write_bytes(data)
