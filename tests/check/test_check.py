"""`check` passes on each level of the CPU plugin, and catches a plugin that is wrong."""

import platform
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import (
    CPU,
    MOCK,
    REMOTE,
    SANITIZED,
    SOURCE,
    assert_check_passes,
    error_of,
    needs,
    run,
    run_json,
)

X86 = platform.machine() == "x86_64"
FLAGS = set(Path("/proc/cpuinfo").read_text().split())
LEVELS = (
    {"plain": None, "avx2": "avx2", "avx512": "avx512_vnni", "avx512-bf16": "avx512_bf16"}
    if X86
    else {"plain": None, "neon": "asimddp"}
)


def assert_all_pass(level, *options, through=(), at_least=500):
    (device,) = run_json(
        "devices", "--set", f"host.plugin_path={CPU}", *options[:2], through=through
    )["devices"]
    assert f"({level}," in device["description"]
    result = run_json("check", "--plugin", CPU, *options, through=through)
    assert result["passed"] >= at_least
    assert (result["failed"], result["declined"]) == (0, 0)


@pytest.mark.parametrize("level", LEVELS)
def test_each_level(level):
    through = ()
    if LEVELS[level] and LEVELS[level] not in FLAGS:
        if level != "avx2" or SANITIZED:
            pytest.skip(f"this processor lacks {level}, and qemu can't stand in")
        through = ("qemu-x86_64", "-cpu", "Haswell")
    # Each with other sizes, and with a number of threads that cuts the work differently.
    place = list(LEVELS).index(level)
    # The levels are one body of code, so the sanitizers see every case only at the highest.
    is_sampled = SANITIZED and any(flag in FLAGS for flag in list(LEVELS.values())[place + 1 :])
    sample = ["--case", "matmul_exact,matmul_indexed,norm,self_attention,tangle"]
    assert_all_pass(
        level,
        "--set",
        f"plugin.cpu.level={level}",
        "--seed",
        place,
        "-t",
        [2, 3, 1, 7][place],
        *(sample if is_sampled else []),
        through=through,
        at_least=200 if is_sampled else 500,
    )


# qemu can't give a sanitizer its shadow memory, and the plain build covers these.
if X86 and not SANITIZED:

    @pytest.mark.parametrize(("processor", "level"), [("Nehalem", "plain"), ("Haswell", "avx2")])
    def test_an_older_processor_gets_what_it_can_run(processor, level):
        needs(shutil.which("qemu-x86_64"), "qemu-user")
        through = ("qemu-x86_64", "-cpu", processor)
        assert_all_pass(level, "-t", 2, "--case", "self_attention", through=through, at_least=32)

    @pytest.fixture(scope="module")
    def arm_build(tmp_path_factory):
        needs(
            shutil.which("aarch64-linux-gnu-gcc") and shutil.which("qemu-aarch64"),
            "an Arm compiler and qemu",
        )
        out = tmp_path_factory.mktemp("arm")
        compiler = [
            "aarch64-linux-gnu-gcc",
            "-std=c11",
            "-O2",
            "-fPIC",
            "-Wall",
            "-Wextra",
            "-Werror",
            "-D_GNU_SOURCE",
        ]
        compiler += [
            '-DPACKAGE_VERSION="0"',
            '-DSYSCONFDIR="/etc"',
            "-DWITH_ARM_KERNELS",
            f"-I{SOURCE}",
            f"-I{SOURCE}/host/include",
        ]

        def build(output, patterns, *flags):
            skipped = ("ini.c", "product_bf16.c")
            files = [f for p in patterns.split() for f in SOURCE.glob(p) if f.name not in skipped]
            subprocess.run([*compiler, *files, *flags, "-o", out / output], check=True)

        with ThreadPoolExecutor() as pool:
            jobs = [
                pool.submit(
                    build,
                    "neon.o",
                    "plugins/cpu/kernels/*.c",
                    "-r",
                    "-march=armv8.2-a+dotprod",
                    "-DBUILD_NEON",
                ),
                pool.submit(build, "plain.o", "plugins/cpu/kernels/*.c", "-r"),
                pool.submit(
                    build,
                    "worker",
                    "tests/cross/*.c host/core/*.c support/*.c plugins/remote/w*.c "
                    "plugins/remote/server*.c plugins/remote/rings.c",
                    "-lm",
                ),
            ]
        for job in jobs:
            job.result()
        build(
            "cpu.so",
            "plugins/cpu/*.c plugins/common/runtime/partition.c support/util.c",
            "-shared",
            out / "neon.o",
            out / "plain.o",
            "-lm",
        )
        return out

    @pytest.mark.parametrize(
        ("processor", "level", "cases"),
        [("max", "neon", []), ("cortex-a53", "plain", ["--case", "self_attention"])],
    )
    def test_arm(arm_build, processor, level, cases, monkeypatch):
        """Only an isolated plugin is emulated, so the reference runs at full speed."""
        monkeypatch.delenv("BACKPLANE_CONFIG")
        needs(REMOTE.exists(), "the remote plugin")
        shutil.copy(REMOTE, ".")
        qemu = f"qemu-aarch64 -L /usr/aarch64-linux-gnu -cpu {processor}"
        Path("backplane-worker").write_text(f'#!/bin/sh\nexec {qemu} "{arm_build}/worker" "$@"\n')
        Path("backplane-worker").chmod(0o755)
        path = f"host.plugin_path={arm_build}/cpu.so:remote.so"
        result = run("check", "--json", "--set", path, "--set", "plugin.cpu.isolate=yes", *cases)
        assert f"({level}," in result.stderr
        assert_check_passes(result, 32 if cases else 1200)


@pytest.mark.parametrize("family", ["contract", "tied_table", "tangle"])
def test_the_honest_mock_passes(family):
    result = run_json(
        "check", "--plugin", MOCK, "--case", family, "--set", "plugin.mock.delay_us=20"
    )
    assert result["passed"] >= 10 and result["failed"] == 0


def test_a_spoiled_op_is_caught_and_can_be_rerun():
    spoiled = ["check", "--plugin", MOCK, "--set", "plugin.mock.spoil=18"]
    result = run_json(*spoiled, "--case", "binary", status=1)
    assert [case["about"].split()[0] for case in result["cases"]] == ["mul"] * 5
    name = result["cases"][0]["case"]
    assert f"--case {name} --seed 0" in run(*spoiled, "--case", name, status=1).stdout
    assert run_json(*spoiled, "--op", "div")["passed"] == 5


@pytest.mark.parametrize(
    ("fault", "cases", "words"),
    [
        ("overrun", "pad", "wrote outside"),
        ("stale-bindings", "pad", "replay with new buffers"),
        ("no-zeros", "contract/zero_fill", "must write zeros"),
        ("ignores-after", "contract/across_queues", "`after` event"),
        ("accepts-all", "contract/unknowns", "must decline"),
    ],
)
def test_a_broken_contract_is_named(fault, cases, words):
    assert (
        words
        in run(
            "check",
            "--plugin",
            MOCK,
            "--set",
            f"plugin.mock.fault={fault}",
            "--case",
            cases,
            status=1,
        ).stdout
    )


def test_declined_cases_are_counted_and_times_are_shown():
    result = run_json("check", "--plugin", MOCK, "--set", "plugin.mock.decline=100", "--op", "pad")
    assert (result["passed"], result["failed"], result["declined"]) == (0, 0, 6)
    assert all(
        case["microseconds"] > 0 for case in run_json("check", "--op", "pad", "--time")["cases"]
    )
    assert "no op 'pads'" in error_of("check", "--op", "pads", status=2)
    assert "no case matches" in error_of("check", "--case", "nothing", status=2)
    assert "no case matches 'pad/6'" in error_of("check", "--case", "pad/5,pad/6", status=2)
    assert run_json("check", "--case", "pad/5,concat")["passed"] == 9
