#!/usr/bin/env python3
"""Compare `backplane quantize` with llama-quantize on a real model. CI doesn't run this.

For each mix, both programs quantize the model on one thread. The table gives each file's size, the
CPU seconds that it took, and its KL divergence from the model. Two more checks are optional.

    tests/bench/quantizing.py build/backplane llama.cpp/bin f16.gguf text.txt q4_k_m iq3_m \\
        --imatrix imatrix.gguf --size --perplexity
"""

import argparse
import json
import re
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

MOST_PERPLEXITY_GAP = 0.01


def run(*command: object) -> subprocess.CompletedProcess[str]:
    words = [str(word) for word in command]
    result = subprocess.run(words, capture_output=True, text=True, errors="replace", check=False)
    if result.returncode:
        sys.exit(f"{' '.join(words)} failed:\n{result.stderr[-2000:]}")
    return result


def cpu_seconds(*command: object) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    run(*command)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def score(args: argparse.Namespace, path: Path, *options: object) -> dict[str, float]:
    text = ["-f", args.text, "-c", args.context, "--chunks", args.chunks, "-t", args.threads]
    result = run(args.backplane, "perplexity", path, *text, *options, "--json")
    return dict(json.loads(result.stdout))


def report(args: argparse.Namespace, title: str, path: Path, seconds: float) -> None:
    divergence = score(args, path, "--against", args.model)["kl_divergence"]
    size = path.stat().st_size / 2**20
    print(f"{title:24} {size:9.2f} MiB {seconds:7.2f} s   KL {divergence:.5f}", flush=True)


def perplexities_agree(args: argparse.Namespace, title: str, path: Path) -> bool:
    text = ["-f", args.text, "-c", args.context, "-b", args.context, "--chunks", args.chunks]
    result = run(args.peer / "llama-perplexity", "-m", path, *text, "-t", args.threads)
    theirs = float(re.findall(r"PPL = ([\d.]+)", result.stdout + result.stderr)[-1])
    ours = score(args, path, "--llama-cpp")["perplexity"]

    gap = ours / theirs - 1
    print(f"{title:24} perplexity {ours:.4f}, llama.cpp's {theirs:.4f}: {gap:+.2%}", flush=True)
    return abs(gap) <= MOST_PERPLEXITY_GAP


def compare(args: argparse.Namespace, mix: str, path: Path) -> bool:
    """False if the two runtimes disagree on a perplexity."""
    imatrix = ["--imatrix", args.imatrix] if args.imatrix else []
    quantize = [args.backplane, "quantize", args.model, path, *imatrix, "-t", 1]
    peer = [args.peer / "llama-quantize", *imatrix]
    if args.only_in:
        run(*peer, "--tensor-type", f"{args.only_in}={mix}", args.model, path, "q8_0", 1)
        return perplexities_agree(args, mix, path)

    agree = True
    commands = {"peer": [*peer, args.model, path, mix, 1], "backplane": [*quantize, mix]}
    for name, command in commands.items():
        path.unlink(missing_ok=True)
        report(args, f"{mix} {name}", path, cpu_seconds(*command))
        if args.perplexity:
            agree &= perplexities_agree(args, f"{mix} {name}", path)

    if args.size:
        report(args, f"{mix} --size", path, cpu_seconds(*quantize, "--size", path.stat().st_size))
    return agree


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("backplane", type=Path)
    parser.add_argument("peer", type=Path, help="the folder of llama.cpp's programs")
    parser.add_argument("model", help="a GGUF file of 16-bit weights")
    parser.add_argument("text", help="another than the importance matrix was made from")
    parser.add_argument("mixes", nargs="+")
    parser.add_argument("--imatrix", help="for both programs")
    parser.add_argument("--size", action="store_true", help="also try --size at each mix's size")
    parser.add_argument(
        "--perplexity",
        action="store_true",
        help="fail unless both runtimes give each file a perplexity within 1%%",
    )
    parser.add_argument(
        "--only-in",
        metavar="REGEX",
        help="do only that, with types in place of mixes: llama-quantize gives each type to these "
        "matrices, and q8_0 to the others",
    )
    parser.add_argument("--context", type=int, default=512)
    parser.add_argument("--chunks", type=int, default=8)
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        results = [compare(args, mix, Path(scratch, "model.gguf")) for mix in args.mixes]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
