"""LoRA adapters with seeded random weights, for the folders of the tiny models.

tests/fixtures/adapters.json holds what PEFT computes from exactly these.
"""

import json
import random
import re
import struct
from pathlib import Path

from formats import random_tensor, safetensors_bytes

ATTENTION = ["q_proj", "k_proj", "v_proj", "o_proj"]
FEED_FORWARD = ["gate_proj", "up_proj", "down_proj"]
DELTA_NET = ["in_proj_qkv", "in_proj_z", "in_proj_a", "in_proj_b", "out_proj"]

# For each adapter: its base, and what its config adds to `r` and `lora_alpha`.
RECIPES = {
    "llama": ("llama", {"target_modules": ATTENTION + FEED_FORWARD}),
    "patterns": (
        "llama",
        {
            "target_modules": ["q_proj", "k_proj", "down_proj"],
            "use_rslora": True,
            "rank_pattern": {"k_proj": 9, r"^model.layers.1.*down_proj": 2},
            "alpha_pattern": {r"layers\.0\.self_attn\.[qk]_proj": 3},
        },
    ),
    "ends": ("llama", {"target_modules": ["embed_tokens", "lm_head"]}),
    "gpt2": ("gpt2", {"target_modules": ["c_attn", "c_proj", "c_fc"], "fan_in_fan_out": True}),
    "phi": ("phi", {"target_modules": ["qkv_proj", "o_proj", "gate_up_proj", "down_proj"]}),
    "gemma3": ("gemma3", {"target_modules": ["embed_tokens", *ATTENTION, *FEED_FORWARD]}),
    "qwen3moe": ("qwen3moe", {"target_modules": ATTENTION}),
    "qwen35": ("qwen35", {"target_modules": ATTENTION + FEED_FORWARD + DELTA_NET}),
}


def shapes_in(folder):
    shapes = {}
    for path in sorted(Path(folder).glob("*.safetensors")):
        data = path.read_bytes()
        header = json.loads(data[8 : 8 + struct.unpack_from("<Q", data)[0]])
        shapes.update({name: entry.get("shape") for name, entry in header.items()})
    return shapes


def adapter_parts(name, base):
    """Its config and its tensors. `base` is the folder of its base."""
    config = {"peft_type": "LORA", "task_type": "CAUSAL_LM", "r": 4, "lora_alpha": 6}
    config.update(RECIPES[name][1])
    rng, tensors = random.Random(name), {}

    for stored, shape in sorted(shapes_in(base).items()):
        module = stored.removesuffix(".weight")
        if module.split(".")[-1] not in config["target_modules"]:
            continue

        patterns = config.get("rank_pattern", {}).items()
        rank = next((r for key, r in patterns if re.match(rf"(.*\.)?({key})$", module)), 4)
        is_table = module.endswith("embed_tokens")
        outputs, inputs = shape[::-1] if is_table or name == "gpt2" else shape
        root = "base_model.model." + ("transformer." if name == "gpt2" else "")
        pattern = root + module + (".lora_embedding_{}" if is_table else ".lora_{}.weight")
        spread = 0.3 if is_table else inputs**-0.5
        tensors[pattern.format("A")] = random_tensor(rng, "bf16", (rank, inputs), spread)
        tensors[pattern.format("B")] = random_tensor(rng, "f32", (outputs, rank), 0.1)
    return config, tensors


def write_adapter(folder, config, tensors):
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "adapter_config.json").write_text(json.dumps(config))
    (folder / "adapter_model.safetensors").write_bytes(safetensors_bytes(tensors))
    return folder
