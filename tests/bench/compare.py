#!/usr/bin/env python3
"""Time Backplane beside llama.cpp and ik_llama.cpp, in alternating runs.

Each peer tries several settings in the first round, and goes on with those that won either test.
The best median counts. Shared machines drift, so only the ratios mean much.
"""

import argparse
import json
import statistics
import subprocess
from pathlib import Path
from typing import NamedTuple


class Runner(NamedTuple):
    name: str
    command: list[str]
    peer: str = ""


def runners(args: argparse.Namespace) -> list[Runner]:
    ours = [args.backplane, "bench", "-q", "--json", "--device", args.device]
    found = [Runner("backplane", ours)]
    found += [Runner(f"backplane {text}", [*ours, "--set", text]) for text in args.also]
    peers = {
        "llama.cpp": (args.llama_cpp, ["-fa 1", "-fa 0"]),
        "ik_llama.cpp": (args.ik_llama_cpp, ["-fa 1 -rtr 0", "-fa 1 -rtr 1"]),
    }
    for name, (path, settings) in peers.items():
        if path:
            for text in settings:
                found.append(Runner(f"{name} {text}", [path, "-o", "json", *text.split()], name))
    return found


def measure(runner: Runner, model: str, args: argparse.Namespace) -> tuple[float, float]:
    """Return the tokens a second of one prompt run and one generation run."""
    sizes = ["-p", str(args.prompt), "-n", str(args.generate), "-t", str(args.threads), "-r", "1"]
    output = subprocess.run(
        [*runner.command, "-m", model, *sizes], check=True, capture_output=True, text=True
    ).stdout
    if runner.peer:
        prompt, generation = (row["avg_ts"] for row in json.loads(output))
    else:
        prompt, generation = (row["tokens_per_second"] for row in json.loads(output)["results"])
    return prompt, generation


def compare(model: str, args: argparse.Namespace) -> None:
    tried = runners(args)
    first = {runner.name: measure(runner, model, args) for runner in tried}

    def won(runner: Runner, test: int) -> bool:
        rivals = [first[other.name][test] for other in tried if other.peer == runner.peer]
        return first[runner.name][test] == max(rivals)

    kept = [runner for runner in tried if not runner.peer or won(runner, 0) or won(runner, 1)]
    runs = {runner.name: [first[runner.name]] for runner in kept}
    for _ in range(args.rounds - 1):
        for runner in kept:
            runs[runner.name].append(measure(runner, model, args))
    medians = {
        name: [statistics.median(test) for test in zip(*rows, strict=True)]
        for name, rows in runs.items()
    }
    peers = [medians[runner.name] for runner in kept if runner.peer]
    best = [max(test) for test in zip(*peers, strict=True)]
    print(f"{Path(model).name:<36}{f'pp{args.prompt}':>16}{f'tg{args.generate}':>16}")
    for name, speeds in medians.items():
        cells = [f"{s:8.1f} ({s / b:.2f}x)" for s, b in zip(speeds, best, strict=True)]
        print(f"  {name:<34}{''.join(cells)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", metavar="MODEL.gguf")
    parser.add_argument("--backplane", default="build/backplane")
    parser.add_argument("--llama-cpp", metavar="LLAMA-BENCH")
    parser.add_argument("--ik-llama-cpp", metavar="LLAMA-BENCH")
    parser.add_argument("--device", default="cpu")
    parser.add_argument(
        "--also", action="append", default=[], metavar="SETTING", help="time this setting too"
    )
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--prompt", type=int, default=512)
    parser.add_argument("--generate", type=int, default=128)
    args = parser.parse_args()
    if not (args.llama_cpp or args.ik_llama_cpp):
        parser.error("name at least one peer's llama-bench")
    for model in args.models:
        compare(model, args)


if __name__ == "__main__":
    main()
