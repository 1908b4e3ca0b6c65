"""`check` passes at each level of the CPU plugin. qemu stands in for other processors."""

import json
import platform
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import (
    BUILD,
    CPU,
    LONG_CASES,
    MODELS,
    REMOTE,
    SANITIZED,
    SOURCE,
    assert_check_passes,
    logits_of,
    needs,
    run,
)

X86 = platform.machine() == "x86_64"
FLAGS = set(Path("/proc/cpuinfo").read_text().split())

# Each level, and the flag in /proc/cpuinfo that it needs.
X86_LEVELS = {
    "plain": None,
    "avx2": "avx2",
    "avx2-vnni": "avx_vnni",
    "avx512": "avx512_vnni",
    "avx512-bf16": "avx512_bf16",
    "amx": "amx_int8",
}
ARM_LEVELS = {"plain": None, "neon": "asimddp", "neon-i8mm": "i8mm"}
LEVELS = X86_LEVELS if X86 else ARM_LEVELS

SAMPLE = ["--case", "matmul_exact,matmul_indexed,norm,self_attention,tangle"]

# Each type with enough tokens to be unpacked, or to go to a matrix unit.
PROMPTS = ["--case", "matmul_exact,matmul_extreme,extra_prompt,extra_mix"]


def assert_all_pass(level, *options, through=(), at_least):
    result = run("check", "--json", "--plugin", CPU, *options, through=through)
    assert f"({level}," in result.stderr

    counts = json.loads(result.stdout)
    assert counts["passed"] >= at_least
    assert (counts["failed"], counts["declined"]) == (0, 0)


def test_a_sample_at_the_best_level():
    assert_check_passes(run("check", "--json", "--plugin", CPU, *SAMPLE), 200)


@pytest.mark.slow(seconds=20)
@pytest.mark.parametrize("level", LEVELS)
def test_each_level(level):
    through = ()
    if LEVELS[level] and LEVELS[level] not in FLAGS:
        if level != "avx2" or SANITIZED:
            pytest.skip(f"this processor lacks {level}, and qemu can't stand in")
        through = ("qemu-x86_64", "-cpu", "Haswell")

    # Each with other sizes, and with a number of threads that cuts the work differently.
    place = list(LEVELS).index(level)
    options = [
        "--set",
        f"plugin.cpu.level={level}",
        "--seed",
        place,
        "-t",
        [2, 3, 2, 1, 7, 2][place],
    ]

    # The levels are one body of code, so the sanitizers see every case only at the highest.
    has_higher = any(flag in FLAGS for flag in list(LEVELS.values())[place + 1 :])
    if SANITIZED and has_higher:
        assert_all_pass(level, *options, *SAMPLE, through=through, at_least=200)
    else:
        assert_all_pass(level, *options, through=through, at_least=1200)


def test_amx_in_emulation():
    plugin = BUILD / "tests/.libs/cpu-amx.so"
    result = run("check", "--json", "--plugin", plugin, "--set", "plugin.cpu.level=amx", *PROMPTS)
    assert "(emulated amx," in result.stderr
    assert_check_passes(result, 180)

    def logits_at(level):
        settings = ["--set", f"host.plugin_path={plugin}", "--set", f"plugin.cpu.level={level}"]
        return logits_of(MODELS / "llama-q4_k.gguf", range(70), *settings)

    assert logits_at("amx") == logits_at("plain")


def sources(*patterns):
    return {path for pattern in patterns for path in SOURCE.glob(pattern)}


def compile_for_arm(output, files, *flags):
    command = ["aarch64-linux-gnu-gcc", "-std=c11", "-O1", "-fPIC", "-Wall", "-Wextra", "-Werror"]
    command += ["-D_GNU_SOURCE", '-DPACKAGE_VERSION="0"', '-DSYSCONFDIR="/etc"']
    command += ["-DWITH_ARM_KERNELS", f"-I{SOURCE}", f"-I{SOURCE}/host/include"]
    subprocess.run([*command, *sorted(files), *flags, "-o", output], check=True)


def build_for_arm(folder):
    """Builds cpu.so, and a worker to isolate it in."""
    kernels = sources("plugins/cpu/kernels/**/*.c")
    portable = kernels - sources("plugins/cpu/kernels/extensions/*.c")
    rest = sources("plugins/cpu/**/*.c", "plugins/common/runtime/partition.c", "support/*.c")
    rest -= kernels
    worker = sources("tests/cross/*.c", "host/core/**/*.c", "support/*.c")
    worker |= sources("plugins/remote/protocol/*.c", "plugins/remote/server/*.c")
    worker |= sources("plugins/remote/worker/main.c", "plugins/remote/worker/rings.c")

    i8mm = sources("plugins/cpu/kernels/extensions/i8mm.c")
    levels = {
        "neon.o": (portable, "-march=armv8.2-a+dotprod", "-DBUILD_NEON"),
        "i8mm.o": (i8mm, "-march=armv8.2-a+dotprod+i8mm", "-DBUILD_NEON", "-O2"),
        "plain.o": (portable,),
    }
    with ThreadPoolExecutor() as pool:
        jobs = [pool.submit(compile_for_arm, folder / name, *levels[name], "-r") for name in levels]
        jobs.append(pool.submit(compile_for_arm, folder / "worker", worker, "-lm"))
    for job in jobs:
        job.result()
    compile_for_arm(folder / "cpu.so", rest, "-shared", *(folder / name for name in levels), "-lm")


# qemu can't give a sanitizer its shadow memory, and the plain build covers these.
if X86 and not SANITIZED:

    @pytest.mark.slow(seconds=20)
    @pytest.mark.parametrize(("processor", "level"), [("Nehalem", "plain"), ("Haswell", "avx2")])
    def test_an_older_processor_gets_what_it_can_run(processor, level):
        needs(shutil.which("qemu-x86_64"), "qemu-user")
        through = ("qemu-x86_64", "-cpu", processor)
        # The levels themselves run natively. This looks only for a stray newer instruction.
        cases = ",".join(f"self_attention/{index}" for index in range(0, 48, 5))
        assert_all_pass(level, "-t", 2, "--case", cases, through=through, at_least=10)

    @pytest.fixture(scope="module")
    def arm_build(tmp_path_factory):
        has_tools = shutil.which("aarch64-linux-gnu-gcc") and shutil.which("qemu-aarch64")
        needs(has_tools, "an Arm compiler and qemu")
        folder = tmp_path_factory.mktemp("arm")
        build_for_arm(folder)
        return folder

    @pytest.mark.slow(seconds=150)
    @pytest.mark.xdist_group("arm")
    @pytest.mark.parametrize(
        ("processor", "level", "cases", "at_least"),
        [
            (
                "max,sve=off,pauth=off",
                "neon-i8mm",
                ["--case", ",".join(f"^{name}" for name in LONG_CASES)],
                1200,
            ),
            ("neoverse-n1", "neon", PROMPTS, 180),
            ("cortex-a53", "plain", ["--case", "self_attention"], 32),
        ],
    )
    def test_arm(arm_build, processor, level, cases, at_least, monkeypatch):
        """Only an isolated plugin is emulated, so the reference runs at full speed."""
        monkeypatch.delenv("BACKPLANE_CONFIG")
        needs(REMOTE.exists(), "the remote plugin")

        # The remote plugin starts the worker that lies beside it.
        shutil.copy(REMOTE, ".")
        qemu = f"qemu-aarch64 -L /usr/aarch64-linux-gnu -cpu {processor}"
        Path("backplane-worker").write_text(f'#!/bin/sh\nexec {qemu} "{arm_build}/worker" "$@"\n')
        Path("backplane-worker").chmod(0o755)

        path = f"host.plugin_path={arm_build}/cpu.so:remote.so"
        result = run("check", "--json", "--set", path, "--set", "plugin.cpu.isolate=yes", *cases)
        assert f"({level}," in result.stderr
        assert_check_passes(result, at_least)
