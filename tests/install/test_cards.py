"""Which targets `quickstart` builds GPU kernels for."""

import os
import subprocess
from pathlib import Path

import pytest
from helpers import SOURCE


def list_cards(*arguments):
    command = [SOURCE / "build-aux/list-cards", *arguments]
    return subprocess.check_output(command, text=True).split()


@pytest.mark.parametrize(
    ("answer", "targets"),
    [
        ("9.0\n9.0", ["90a"]),
        ("12.1\n8.9\n7.5\n8.6\n10.0", ["75", "80", "100", "120"]),
        ("6.1\n7.0", []),
        ("NVIDIA-SMI has failed because it could not reach the driver.", []),
    ],
)
def test_nvidia_cards(answer, targets, monkeypatch, tmp_path):
    Path("nvidia-smi").write_text(f"#!/bin/sh\necho '{answer}'\n")
    Path("nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    assert list_cards("cuda") == targets


def test_amd_cards():
    assert list_cards("hip", "nodes") == []

    for node, version in enumerate([0, 90010, 110501, 90010]):
        Path(f"nodes/{node}").mkdir(parents=True)
        Path(f"nodes/{node}/properties").write_text(f"simd_count 4\ngfx_target_version {version}\n")
    assert list_cards("hip", "nodes") == ["gfx1151", "gfx90a"]
