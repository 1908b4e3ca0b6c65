"""Writers for GGUF and safetensors, with no dependencies."""

import json
import math
import struct
from pathlib import Path
from typing import NamedTuple

# Type number, values in a block, and bytes in a block.
EXTRA_TYPES = {
    "iq1_s": (19, 256, 50),
    "iq1_m": (29, 256, 56),
    "iq2_xxs": (16, 256, 66),
    "iq2_xs": (17, 256, 74),
    "iq2_s": (22, 256, 82),
    "iq3_xxs": (18, 256, 98),
    "iq3_s": (21, 256, 110),
    "tq1_0": (34, 256, 54),
    "tq2_0": (35, 256, 66),
    "q1_0": (41, 128, 18),
    "q2_0": (42, 64, 18),
    "nvfp4": (40, 64, 36),
    "nvfp4_64": (516, 64, 40),
    "int4_32": (512, 32, 20),
    "int4_128": (513, 128, 68),
    "int8_64": (514, 64, 68),
    "fp8_64": (515, 64, 68),
}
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
    "q4_1": (3, 32, 20),
    "q5_0": (6, 32, 22),
    "q5_1": (7, 32, 24),
    "q3_k": (11, 256, 110),
    "iq4_nl": (20, 32, 18),
    "iq4_xs": (23, 256, 136),
    "mxfp4": (39, 32, 17),
    **EXTRA_TYPES,
    "f8_e4m3": (43, 1, 1),
    "q8_k": (15, 256, 292),  # GGUF has it, but no model does
}
# The deviation of random codes, where the scale lies, and the ratio of a second that centres them.
BLOCKS = {
    "q4_0": (4.6, 0, None),
    "q4_1": (4.6, 0, -7.5),
    "q5_0": (9.2, 0, None),
    "q5_1": (9.2, 0, -15.5),
    "q8_0": (74, 0, None),
    "q2_k": (14, 80, 1.5),
    "q3_k": (43, 108, None),
    "q4_k": (258, 0, 7.5),
    "q5_k": (530, 0, 15.5),
    "q6_k": (1365, 208, None),
    "iq4_nl": (68, 0, None),
    "iq4_xs": (1250, 0, None),
    "mxfp4": (2.9, 0, None),
}


class Tensor(NamedTuple):
    type: str
    shape: tuple
    data: bytes


def floats(kind, values):
    if kind == "bf16":
        return b"".join(struct.pack("<f", value)[2:] for value in values)
    return struct.pack(f"<{len(values)}{'f' if kind == 'f32' else 'e'}", *values)


def seeded_bytes(count):
    """As tests/check/test_types.c makes them."""
    state, data = 1, bytearray()
    for _ in range(count):
        state = (state * 1664525 + 1013904223) % 2**32
        data.append(state >> 24)
    return bytes(data)


def digest(values):
    """Of their bits as f32. What random scales make absurd counts as zero."""
    total = 0
    for value in values:
        (bits,) = struct.unpack("I", struct.pack("f", value if 1e-30 < abs(value) < 1e30 else 0))
        total = ((total ^ total >> 15) * 1000003 + bits) % 2**32
    return total


def random_tensor(rng, kind, shape, spread, centre=0.0):
    """Values whose deviation is about `spread`."""
    count = math.prod(shape)
    _, block_values, block_bytes = TYPES[kind]
    if block_values == 1:
        values = [centre + spread * 3.46 * (rng.random() - 0.5) for _ in range(count)]
        return Tensor(kind, shape, floats(kind, values))
    deviation, at, centring = BLOCKS[kind]
    blocks, scale = [], spread / deviation
    for _ in range(count // block_values):
        body = rng.getrandbits(8 * block_bytes).to_bytes(block_bytes, "little")
        if kind == "mxfp4":
            scales = bytes([127 + round(math.log2(scale))])
        elif centring:
            scales = floats("f16", [scale, scale * centring])
        else:
            scales = floats("f16", [scale if rng.random() < 0.5 else -scale])
        body = body[len(scales) :]
        blocks.append(body[:at] + scales + body[at:])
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
