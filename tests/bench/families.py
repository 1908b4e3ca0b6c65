#!/usr/bin/env python3
"""Hold a small model of each recent family to Transformers' logits, on a device.

Each reads a prompt that is longer than its window, and then the same tokens one by one, at f32.
Set BUILD_DIR if the build isn't in build/. Needs pytest, whose helpers it shares.
"""

import argparse
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "support"))
from formats import write_folder  # type: ignore[import-not-found]
from helpers import distance, fixture, run_json, split_rows  # type: ignore[import-not-found]
from recent_families import PROMPT, STRIDE, family  # type: ignore[import-not-found]

JUDGED = fixture("recent.json")
LENGTH = 70
TOLERANCE = 1e-3


def largest_error(name: str, device: str, options: list[str]) -> float:
    exact = split_rows(JUDGED[name]["transformers"][str(LENGTH)], 1)[0]
    errors: list[float] = []
    with tempfile.TemporaryDirectory() as scratch:
        model = write_folder(f"{scratch}/model", *family(name, JUDGED[name]["tensors"]))
        ids, row = ",".join(map(str, PROMPT[:LENGTH])), Path(scratch, "row.bin")
        for batch in (32, 1):
            fixed = ["--ids", ids, "-n", 1, "-b", batch, "--precision", "f32", "--logits", row]
            used = run_json("run", model, *fixed, "--device", device, *options)["devices"]
            if not all(where.startswith(device) for where in used):
                sys.exit(f"{name} ran on {used}")
            errors.append(distance(split_rows(row.read_bytes(), 1)[0][::STRIDE], exact))
    return max(errors, key=lambda error: (error != error, error))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device")
    parser.add_argument("--only", nargs="+", choices=JUDGED, default=list(JUDGED), metavar="NAME")
    parser.add_argument("--jobs", type=int, default=1)
    args, options = parser.parse_known_args()

    with ThreadPoolExecutor(args.jobs) as pool:
        errors = list(pool.map(lambda name: largest_error(name, args.device, options), args.only))
    for name, error in zip(args.only, errors, strict=True):
        print(f"{name:<20}{error:.1e}")

    failed = sum(not error < TOLERANCE for error in errors)
    print(f"{args.device}: {len(errors) - failed} match, {failed} don't; at most {max(errors):.1e}")
    sys.exit(failed != 0)


if __name__ == "__main__":
    main()
