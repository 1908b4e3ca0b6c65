"""The official Python clients, against scripted models and against a real one."""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import DRIVER_CACHE, MODELS, needs, run, sampled
from serving import serving, serving_all

HERE = Path(__file__).parent
PUBLISHED = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"


def install_clients():
    """Into the folder that all builds share, once for each list of versions."""
    versions = HERE / "clients.txt"
    key = hashlib.sha256(versions.read_bytes() + sys.version.encode()).hexdigest()[:12]
    folder = DRIVER_CACHE / f"clients-{key}"
    if folder.exists():
        return folder

    partial = folder.with_suffix(f".{os.getpid()}")
    options = ["--quiet", "--no-deps", "--no-compile", "--target", partial, "-r", versions]
    pip = subprocess.run([sys.executable, "-m", "pip", "install", *options], capture_output=True)
    needs(pip.returncode == 0, f"the official clients from PyPI ({pip.stderr.decode()})")
    return partial.rename(folder)


def drive(clients, kind, server, names=("openai", "anthropic", "ollama")):
    """Each has a process of its own, so that no other test sees its packages."""
    environment = {"PYTHONPATH": str(clients)}
    for name in names:
        command = [sys.executable, "-S", HERE / "drive_clients.py", name, kind, server.url]
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr


@pytest.mark.slow(seconds=20)
@pytest.mark.xdist_group("clients")
@pytest.mark.parametrize("kind", sampled("scripted", "real"))
def test_the_official_clients(kind, tmp_path):
    clients = install_clients()
    if kind == "scripted":
        with serving_all(tmp_path) as server:
            drive(clients, kind, server)
        return

    pulled = run("pull", PUBLISHED, status=(0, 1))
    needs(pulled.returncode == 0, f"{PUBLISHED} from huggingface.co ({pulled.stderr})")
    with serving(PUBLISHED, "-c", 1024, "--parallel", 2) as server:
        drive(clients, kind, server)


@pytest.mark.slow(seconds=5)
@pytest.mark.xdist_group("clients")
def test_the_official_clients_embed():
    with serving(MODELS / "bert") as server:
        drive(install_clients(), "embedding", server, names=["both"])
