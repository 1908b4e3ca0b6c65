"""The promise of docs/abi.md. tests/abi/compare adds the functions' signatures."""

import re
import subprocess
import sys

import pytest
from abi_layout import HEADERS, INCLUDE, code_of, describe
from helpers import BUILD, CPU, MODELS, SOURCE, distance, logits_of, run_json

# A plugin's source and headers, as the first release had them. They never change.
FIRST_RELEASE = SOURCE / "tests/abi/1.0"
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Wshadow", "-Werror"]


@pytest.mark.skipif(sys.maxsize < 2**32, reason="the stored offsets are for 64 bits")
def test_every_offset_and_number_is_as_promised():
    promised = set((SOURCE / "tests/abi/layout.txt").read_text().splitlines())
    present = set(describe().splitlines())
    assert not promised - present, "these were promised; see docs/abi.md"
    assert not present - promised, "these are new; add them to tests/abi/layout.txt"


@pytest.mark.parametrize(
    ("patterns", "library"),
    [
        (["backplane.h", "core/*.h"], "libbackplane"),
        (["model.h", "model/*.h", "engine/*.h"], "libbackplane-model"),
    ],
)
def test_a_library_exports_just_its_headers_under_versions(patterns, library):
    headers = [path for pattern in patterns for path in (INCLUDE / "backplane").glob(pattern)]
    declared = re.findall(r"BP_EXPORT[^;(]*?(\w+)\(", "".join(map(code_of, headers)))
    table = subprocess.check_output(["nm", "-D", BUILD / f"lib/.libs/{library}.so"], text=True)
    exported = dict(line.split()[-1].split("@@") for line in table.splitlines() if " T " in line)
    assert sorted(exported) == sorted(declared)
    assert all(version.startswith("BACKPLANE_1.") for version in exported.values())


@pytest.mark.parametrize("header", HEADERS, ids=lambda path: path.name)
@pytest.mark.parametrize(("language", "standard"), [("c", "c11"), ("c++", "c++11")])
def test_a_header_compiles_alone(header, language, standard):
    command = ["cc", f"-std={standard}", *STRICT, "-I", INCLUDE, "-fsyntax-only", "-x", language]
    source = f"#include <{header.relative_to(INCLUDE)}>\n"
    subprocess.run([*command, "-"], input=source, text=True, check=True)


def test_a_table_can_be_written_in_cxx():
    source = """#include <backplane/plugin.h>
        const bp_plugin *bp_plugin_v1() {
            static const bp_plugin table = {BP_PLUGIN_HEADER, .name = "cxx"};
            return &table;
        }"""
    command = ["c++", "-std=c++20", "-I", INCLUDE, "-shared", "-fPIC", "-xc++", "-", "-o", "cxx.so"]
    subprocess.run(command, input=source, text=True, check=True)
    (plugin,) = run_json("doctor", "--set", "host.plugin_path=cxx.so", status=1)["plugins"]
    assert "the required slot 'open'" in plugin["reason"]


@pytest.mark.parametrize(
    ("source", "headers"),
    [
        (FIRST_RELEASE / "example.c", FIRST_RELEASE),
        (FIRST_RELEASE / "example.c", INCLUDE),
        (SOURCE / "plugins/example/example.c", INCLUDE),
    ],
    ids=["old-binary", "old-source-rebuilt", "today"],
)
def test_a_plugin_of_any_version_works(monkeypatch, source, headers):
    monkeypatch.setenv("ASAN_OPTIONS", "exitcode=99:allocator_may_return_null=1")
    command = ["cc", "-O2", *STRICT, "-I", headers, "-shared", "-fPIC", "-Wl,-z,defs", source]
    subprocess.run([*command, "-o", "example.so"], check=True)

    result = run_json("check", "--plugin", "./example.so", "--case", "contract,binary,tangle")
    assert result["passed"] >= 20 and result["failed"] == 0

    model, ids = MODELS / "llama-f16.gguf", range(3, 9)
    both = ["--set", f"host.plugin_path=example.so:{CPU}", "--precision", "f32"]
    assert "example:0" in run_json("run", model, "-p", "a", "-n", 1, *both)["devices"]
    wanted = logits_of(model, ids, *both, "--device", "cpu")
    assert distance(logits_of(model, ids, *both), wanted) < 1e-5
