"""Runs the program that was built."""

import base64
import json
import math
import os
import subprocess
from array import array
from pathlib import Path

import pytest

SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("BUILD_DIR", SOURCE / "build"))
MODELS = BUILD / "tests/models"
MOCK = BUILD / "tests/.libs/mock.so"
CPU = BUILD / "plugins/.libs/cpu.so"
# The real program rather than libtool's wrapper script, which is slow to start.
PROGRAM = BUILD / ".libs/backplane"
WITH_MOCK = ["--set", f"host.plugin_path={MOCK}:{CPU}"]
SANITIZED = b"__asan_init" in PROGRAM.read_bytes()


def environment():
    # A sanitizer's finding must not pass for one of the program's own failures.
    sanitizers = {"ASAN_OPTIONS": "exitcode=99", "UBSAN_OPTIONS": "halt_on_error=1:exitcode=99"}
    libraries = f"{BUILD}/lib/.libs:{os.environ.get('LD_LIBRARY_PATH', '')}".rstrip(":")
    return {**os.environ, **sanitizers, "LD_LIBRARY_PATH": libraries}


def run(*arguments, status=0, stdin=b"", through=()):
    command = [*through, PROGRAM, *map(str, arguments)]
    result = subprocess.run(
        command, input=stdin, capture_output=True, env=environment(), timeout=900
    )
    result.stdout, result.stderr = result.stdout.decode(), result.stderr.decode(errors="replace")
    assert result.returncode in (status if isinstance(status, tuple) else [status]), (
        result.stdout + result.stderr
    )
    return result


def run_json(*arguments, **options):
    return json.loads(run(*arguments, "--json", **options).stdout)


def error_of(*arguments, status=1):
    result = run(*arguments, status=status)
    assert result.stdout == ""
    return result.stderr


def needs(available, what):
    """CI installs everything that tests need, so there a skip would hide a failure."""
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def fixture(name):
    return json.loads((SOURCE / "tests/fixtures" / name).read_text())


def split_rows(data, count):
    values = array("f", base64.b64decode(data) if isinstance(data, str) else data)
    width = len(values) // count
    return [values[i * width : (i + 1) * width] for i in range(count)]


def logits_of(model, ids, *options):
    run("run", model, "--ids", ",".join(map(str, ids)), "-n", 1, "--logits", "row.bin", *options)
    return split_rows(Path("row.bin").read_bytes(), 1)[0]


def distance(row, exact):
    return math.dist(row, exact) / math.hypot(*exact)
