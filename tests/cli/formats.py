"""Writers for GGUF and safetensors, with no dependencies."""

import json
import math
import struct
from pathlib import Path
from typing import NamedTuple

# Type number, values in a block, and bytes in a block.
TYPES = {
    "f32": (0, 1, 4),
    "f16": (1, 1, 2),
    "bf16": (30, 1, 2),
    "q4_0": (2, 32, 18),
    "q8_0": (8, 32, 34),
    "q2_k": (10, 256, 84),
    "q4_k": (12, 256, 144),
    "q5_k": (13, 256, 176),
    "q6_k": (14, 256, 210),
}


class Tensor(NamedTuple):
    type: str
    shape: tuple
    data: bytes


def floats(kind, values):
    if kind == "bf16":
        return b"".join(struct.pack("<f", value)[2:] for value in values)
    return struct.pack(f"<{len(values)}{'f' if kind == 'f32' else 'e'}", *values)


def random_tensor(rng, kind, shape, spread, centre=0.0):
    """Values whose deviation is about `spread`."""
    count = math.prod(shape)
    _, block_values, block_bytes = TYPES[kind]
    if block_values == 1:
        values = [centre + spread * 3.46 * (rng.random() - 0.5) for _ in range(count)]
        return Tensor(kind, shape, floats(kind, values))
    deviation = {"q4_0": 4.6, "q8_0": 74, "q4_k": 258, "q5_k": 530}.get(kind, 1365)
    blocks = []
    for _ in range(count // block_values):
        body = rng.getrandbits(8 * block_bytes).to_bytes(block_bytes, "little")
        scale = spread / deviation
        if kind in ("q4_k", "q5_k"):
            blocks.append(
                floats("f16", [scale, scale * (7.5 if kind == "q4_k" else 15.5)]) + body[4:]
            )
        else:
            half = floats("f16", [scale if rng.random() < 0.5 else -scale])
            blocks.append(body[2:] + half if kind == "q6_k" else half + body[2:])
    return Tensor(kind, shape, b"".join(blocks))


def gguf_value(value, in_array=False):
    """A type tag and bytes. A tuple gives both as they are."""
    if isinstance(value, tuple):
        return value
    if isinstance(value, str):
        return 8, struct.pack("<Q", len(value.encode())) + value.encode()
    if isinstance(value, bool):
        return 7, bytes([value])
    if isinstance(value, float):
        return 6, struct.pack("<f", value)
    if isinstance(value, int):
        return 5 if in_array else 4, struct.pack("<i", value)
    items = [gguf_value(item, True) for item in value]
    return 9, struct.pack("<IQ", items[0][0], len(items)) + b"".join(body for _, body in items)


def gguf_bytes(keys, tensors, version=3):
    alignment = keys.get("general.alignment", 32)
    head = [b"GGUF", struct.pack("<IQQ", version, len(tensors), len(keys))]
    for key, value in keys.items():
        tag, body = gguf_value(value)
        head += [gguf_value(key)[1], struct.pack("<I", tag), body]
    data = b""
    for name, (kind, shape, payload) in tensors.items():
        data += bytes(-len(data) % alignment)
        layout = f"<I{len(shape)}QIQ"
        head += [
            gguf_value(name)[1],
            struct.pack(layout, len(shape), *shape[::-1], TYPES[kind][0], len(data)),
        ]
        data += payload
    header = b"".join(head)
    return header + bytes(-len(header) % alignment) + data


def safetensors_bytes(tensors, misalign=0):
    entries, data = {"__metadata__": {"format": "pt"}}, b""
    for name, (kind, shape, payload) in tensors.items():
        offsets = [len(data), len(data) + len(payload)]
        entries[name] = {"dtype": kind.upper(), "shape": shape, "data_offsets": offsets}
        data += payload
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % 8 + misalign)
    return struct.pack("<Q", len(header)) + header + data


def write_folder(folder, config, tokenizer, tensors, shards=1, misalign=0):
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    weight_map = {}
    for i in range(shards):
        name = f"model-{i + 1:05}-of-{shards:05}.safetensors" if shards > 1 else "model.safetensors"
        part = dict(list(tensors.items())[i::shards])
        (folder / name).write_bytes(safetensors_bytes(part, misalign))
        weight_map.update(dict.fromkeys(part, name))
    if shards > 1:
        index = {"metadata": {}, "weight_map": weight_map}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    return folder
