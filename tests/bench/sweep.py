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
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from make_model import MIXES, SHAPES, write_model

# A real vocabulary would outweigh so few layers.
VOCABULARY = 8192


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


def setting_of(cell: Cell) -> tuple[Cell, bool]:
    """Cells that agree in this are timed together, as starting a program takes the most time."""
    return cell._replace(tokens=1, sequences=1), cell.sequences > 1


def listed(numbers: Iterable[int]) -> str:
    return ",".join(map(str, numbers)) or "0"


def time_ours(cells: list[Cell], model: Path, args: argparse.Namespace) -> dict[Cell, float]:
    def bench(*sizes: object) -> list[float]:
        options = ["--device", args.device, "-t", args.threads, "--cache-type", cells[0].cache]
        options += ["-d", cells[0].depth, "-r", args.repeats]
        output = output_of(args.backplane, "bench", model, "--json", *sizes, *options)
        return [row["tokens_per_second"] for row in json.loads(output)["results"]]

    if cells[0].sequences > 1:
        counts = listed(cell.sequences for cell in cells)
        speeds = bench("-p", 0, "-n", args.generate, "--sequences", counts)
        return dict(zip(cells, speeds, strict=True))
    if cells[0].tokens == 1:
        prompt, generating = bench("-p", cells[1].tokens, "-n", args.generate)
        return dict(zip(cells, [generating, prompt], strict=True))
    return {cell: bench("-p", cell.tokens, "-n", 0)[0] for cell in cells}


def time_peer(cells: list[Cell], model: Path, args: argparse.Namespace) -> dict[Cell, float]:
    first = cells[0]
    options = ["-m", model, "-t", args.threads, "-ctk", first.cache, "-ctv", first.cache]
    options += ["-fa", "on", "-ngl", 0 if args.device == "cpu" else 99]
    if first.sequences == 1:
        options += ["-p", listed(cell.tokens for cell in cells if cell.tokens > 1)]
        options += ["-n", args.generate if first.tokens == 1 else 0]
        options += ["-d", first.depth, "-r", args.repeats, "-o", "json"]
        rows = json.loads(output_of(args.peer / "llama-bench", *options))
        return {first._replace(tokens=row["n_prompt"] or 1): max(row["samples_ts"]) for row in rows}

    options += ["-npp", first.depth, "-ntg", args.generate]
    options += ["-npl", listed(cell.sequences for cell in cells)]
    options += ["-c", 256 * cells[-1].sequences * ((first.depth + args.generate) // 256 + 1)]
    output = output_of(args.peer / "llama-batched-bench", "--output-format", "jsonl", *options)
    rows = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
    return {first._replace(sequences=row["pl"]): row["speed_tg"] for row in rows}


def compare(
    cells: list[Cell], model: Path, args: argparse.Namespace
) -> dict[Cell, tuple[float, float]]:
    best = dict.fromkeys(cells, (0.0, 0.0))
    for _ in range(args.tries):
        ours, theirs = time_ours(cells, model, args), time_peer(cells, model, args)
        best = {c: (max(best[c][0], ours[c]), max(best[c][1], theirs[c])) for c in cells}
        if all(our_best >= their_best for our_best, their_best in best.values()):
            break
    return best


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
    parser.add_argument("--tries", type=int, default=3, help="for a cell that seems behind")
    parser.add_argument("--threads", type=int, default=2)
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    axes = list_axes(args.deepest, args.most_sequences)
    runs = [list(run) for name in args.axes for _, run in groupby(axes[name], setting_of)]
    behind = 0

    print(f"{'tokens a second':<56}{'Backplane':>12}{'llama.cpp':>12}")
    with tempfile.TemporaryDirectory() as scratch:
        for cells in runs:
            model = make_model(cells[0], args, Path(scratch))
            for cell, (ours, theirs) in compare(cells, model, args).items():
                verdict = f"{ours / theirs:6.2f}x{' BEHIND' if ours < theirs else ''}"
                print(f"{describe(cell):<56}{ours:12.1f}{theirs:12.1f}{verdict}", flush=True)
                behind += ours < theirs

    if behind:
        sys.exit(f"{behind} of the cells are behind")


if __name__ == "__main__":
    main()
