"""Isolates each test from the user's settings, orders the tests, and reports in TAP for make."""

import os
import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parent / "support"))
from helpers import BUILD, SANITIZED  # noqa: E402

# These build programs of their own against an installation, and those would lack the sanitizers.
collect_ignore = ["install"] if SANITIZED else []
outcomes = {}
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
HUB_FOLDER = os.environ.get("HF_HOME", str(CACHE / "huggingface"))


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    (tmp_path / "tests.ini").write_text("[host]\ndisable = cuda, hip, vulkan, opencl\n")
    monkeypatch.setenv("BACKPLANE_CONFIG", str(tmp_path / "tests.ini"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HOME", HUB_FOLDER)
    # Nor may this machine's drivers take part, unless a test names one.
    monkeypatch.setenv("VK_ICD_FILENAMES", str(tmp_path / "no-driver.json"))
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    assert (BUILD / "tests/models/stamp").exists(), "run the tests through `make check` first"


def pytest_pycollect_makemodule(module_path):
    """Lets a test import the modules beside it."""
    if str(module_path.parent) not in sys.path:
        sys.path.append(str(module_path.parent))


def pytest_collection_modifyitems(items):
    """The longest tests start first, so that no core is left waiting for one at the end."""

    def expected_seconds(item):
        marker = item.get_closest_marker("slow")
        return marker.kwargs.get("seconds", 1) if marker else 0

    items.sort(key=expected_seconds, reverse=True)
    if SANITIZED:
        items[:] = [item for item in items if not item.get_closest_marker("repetitive")]


def pytest_runtest_logreport(report):
    if outcomes.get(report.nodeid, "passed") == "passed":
        outcomes[report.nodeid] = report.outcome


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"1..{len(outcomes)}")
    for number, (name, outcome) in enumerate(outcomes.items(), 1):
        verdict = "not ok" if outcome == "failed" else "ok"
        directive = " # SKIP" if outcome == "skipped" else ""
        terminalreporter.write_line(f"{verdict} {number} - {name.replace('#', '?')}{directive}")
