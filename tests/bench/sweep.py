#!/usr/bin/env python3
"""Look for cliffs: time many shapes of work beside llama.cpp, and fail if any is behind.

    tests/bench/sweep.py LLAMA_CPP/build/bin --device cuda

Each axis varies one or two things of a model that has a few layers of a well-known one, with random
weights. A cell that seems behind is timed again, and each side's best counts.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from make_model import MIXES, SHAPES, write_model

# A real vocabulary would outweigh so few layers.
VOCABULARY = 8192
TRIES = 3


class Cell(NamedTuple):
    head_size: int = 128
    group: int = 4  # query heads for each head of the cache
    weights: str = "q4_k_m"
    has_experts: bool = False
    cache: str = "f16"
    depth: int = 0
    tokens: int = 1  # of each sequence in a step; more than 1 makes it a prompt
    sequences: int = 1


def list_axes(deepest: int, most_sequences: int) -> dict[str, list[Cell]]:
    deep = Cell(depth=deepest // 4)
    sizes = [2, 3, 4, 8, 16, 32, 64, 128, 256]

    def both_ways(cells: list[Cell]) -> list[Cell]:
        return [cell._replace(tokens=tokens) for cell in cells for tokens in (1, 512)]

    return {
        "heads": both_ways([deep._replace(head_size=size) for size in (64, 80, 96, 128, 256, 512)]),
        "groups": both_ways([deep._replace(group=group) for group in (1, 2, 7, 8, 16)]),
        "caches": both_ways([deep._replace(cache="q8_0", head_size=n) for n in (64, 128, 256)]),
        "depths": both_ways([Cell(cache=c, depth=deepest) for c in ("f16", "q8_0")]),
        "weights": both_ways([Cell(weights=mix) for mix in MIXES]),
        "batches": [Cell(has_experts=e, tokens=n) for e in (False, True) for n in sizes],
        "sequences": [
            Cell(has_experts=e, depth=128, sequences=n)
            for e in (False, True)
            for n in sizes
            if n <= most_sequences
        ],
    }


def make_model(cell: Cell, args: argparse.Namespace, folder: Path) -> Path:
    """Keeps only the latest, which neighbouring cells share."""
    path = folder / f"{cell.head_size}-{cell.group}-{cell.weights}-{cell.has_experts}.gguf"
    if path.exists():
        return path
    for earlier in folder.iterdir():
        earlier.unlink()

    base = SHAPES["qwen3moe-30b" if cell.has_experts else args.shape]
    kv_heads = max(base.heads * base.head_size // (cell.head_size * cell.group), 1)
    while kv_heads * cell.group * cell.head_size % 256:
        kv_heads += 1

    shape = base._replace(layers=args.layers, vocabulary=VOCABULARY, head_size=cell.head_size)
    shape = shape._replace(heads=kv_heads * cell.group, kv_heads=kv_heads)
    write_model(str(path), "sweep", shape, MIXES[cell.weights])
    return path


def output_of(*command: object) -> str:
    return subprocess.run(
        list(map(str, command)), check=True, capture_output=True, text=True
    ).stdout


def sizes_of(cell: Cell, args: argparse.Namespace) -> list[object]:
    lengths = (cell.tokens, 0) if cell.tokens > 1 else (0, args.generate)
    return ["-p", lengths[0], "-n", lengths[1], "-d", cell.depth, "-r", args.repeats]


def time_ours(cell: Cell, model: Path, args: argparse.Namespace) -> float:
    options = ["--device", args.device, "-t", args.threads, "--cache-type", cell.cache]
    if cell.sequences > 1:
        options += ["--sequences", cell.sequences]

    output = output_of(args.backplane, "bench", model, "--json", *sizes_of(cell, args), *options)
    return float(json.loads(output)["results"][-1]["tokens_per_second"])


def time_peer(cell: Cell, model: Path, args: argparse.Namespace) -> float:
    options = ["-m", model, "-t", args.threads, "-ctk", cell.cache, "-ctv", cell.cache]
    options += ["-fa", "on", "-ngl", 0 if args.device == "cpu" else 99]
    if cell.sequences == 1:
        output = output_of(args.peer / "llama-bench", "-o", "json", *sizes_of(cell, args), *options)
        return float(max(json.loads(output)[0]["samples_ts"]))

    options += ["-npp", cell.depth, "-ntg", args.generate, "-npl", cell.sequences]
    options += ["-c", 256 * cell.sequences * ((cell.depth + args.generate) // 256 + 1)]
    output = output_of(args.peer / "llama-batched-bench", "--output-format", "jsonl", *options)
    rows = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
    return float(rows[-1]["speed_tg"])


def compare(cell: Cell, model: Path, args: argparse.Namespace) -> tuple[float, float]:
    ours = theirs = 0.0
    for _ in range(TRIES):
        ours = max(ours, time_ours(cell, model, args))
        theirs = max(theirs, time_peer(cell, model, args))
        if ours >= theirs:
            break
    return ours, theirs


def describe(cell: Cell) -> str:
    usual = Cell()._asdict()
    changes = [f"{key}={value}" for key, value in cell._asdict().items() if value != usual[key]]
    return " ".join(changes) or "as it is"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("peer", type=Path, help="the folder of llama-bench and llama-batched-bench")
    parser.add_argument("--backplane", default="build/backplane")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--axes", nargs="+", choices=list_axes(0, 0), default=list(list_axes(0, 0)))
    parser.add_argument("--shape", choices=SHAPES, default="llama-8b")
    parser.add_argument("--layers", type=int, default=4)
    parser.add_argument("--deepest", type=int, default=32768)
    parser.add_argument("--most-sequences", type=int, default=256)
    parser.add_argument("--generate", type=int, default=32)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--threads", type=int, default=2)
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    axes = list_axes(args.deepest, args.most_sequences)
    behind = 0

    print(f"{'tokens a second':<56}{'Backplane':>12}{'llama.cpp':>12}")
    with tempfile.TemporaryDirectory() as scratch:
        for cell in (cell for name in args.axes for cell in axes[name]):
            ours, theirs = compare(cell, make_model(cell, args, Path(scratch)), args)
            verdict = f"{ours / theirs:6.2f}x{' BEHIND' if ours < theirs else ''}"
            print(f"{describe(cell):<56}{ours:12.1f}{theirs:12.1f}{verdict}", flush=True)
            behind += ours < theirs

    if behind:
        sys.exit(f"{behind} of the cells are behind")


if __name__ == "__main__":
    main()
