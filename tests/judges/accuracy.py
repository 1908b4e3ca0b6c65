#!/usr/bin/env python3
"""Measure how far Backplane's logits, and llama.cpp's, are from f32 arithmetic on the same weights.

Needs torch, transformers and gguf. The figure is the error's length over the row's, averaged over
the last rows of sixteen prompts of 8 to 128 tokens from TEXT.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "fixtures"))
import judges  # noqa: E402

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("text", metavar="TEXT")
parser.add_argument("models", nargs="+", metavar="MODEL")
parser.add_argument("--backplane", default="build/backplane")
parser.add_argument("--libllama", metavar="LIBLLAMA.so")
args = parser.parse_args()


def backplane(*arguments):
    return json.loads(subprocess.check_output([args.backplane, *arguments, "-q", "--json"]))


for model in args.models:
    ids = backplane("tokenize", model, "-f", args.text)["ids"][:128]
    prompts = [ids[:length] for length in range(8, len(ids) + 1, 8)]
    exact = judges.exact_logits(judges.load(model), ids)[7::8]
    ours = []
    for prompt in prompts:
        with tempfile.NamedTemporaryFile() as rows:
            backplane(
                "run", model, "--ids", ",".join(map(str, prompt)), "-n", "1", "--logits", rows.name
            )
            ours.append(np.fromfile(rows.name, "<f4"))
    line = f"{Path(model).name:<28} backplane {judges.mean_error(np.array(ours), exact):.3%}"
    if args.libllama and model.endswith(".gguf"):
        theirs = judges.llama_cpp_logits(args.libllama, model, prompts, exact.shape[1])
        line += f"  llama.cpp {judges.mean_error(theirs, exact):.3%}"
    print(line, flush=True)
