"""The maker of benchmark models writes files that run."""

import importlib.util
import math
import subprocess
import sys

import pytest
from helpers import SOURCE, logits_of, needs


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "mix"),
    [
        ("llama-tiny", "q4_0"),
        ("llama-tiny", "fp8"),
        ("llama-tiny", "iq1_m"),
        ("qwen3moe-tiny", "q4_k_m"),
        ("gemma4-tiny", "q4_k_m"),
        ("gpt-oss-tiny", "q8_0"),
    ],
)
@pytest.mark.repetitive
def test_a_made_model_gives_finite_and_varied_logits(shape, mix):
    needs(importlib.util.find_spec("numpy"), "NumPy")
    maker = SOURCE / "tests/bench/make_model.py"
    subprocess.run([sys.executable, maker, shape, mix, "model.gguf"], check=True)

    logits = logits_of("model.gguf", [1, 300, 301])
    assert len(logits) == 512
    assert all(map(math.isfinite, logits))
    assert len(set(logits)) > 500
