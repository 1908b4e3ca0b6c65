#!/usr/bin/env python3
"""Compile the GPU kernels for cards that aren't here, and report registers, spills and occupancy.

    tests/bench/registers.py sm_86 gfx1100 --clang clang-19
    tests/bench/registers.py navi31 dg2 --shims SHIMS --model dense.gguf --model experts.gguf

It fails if a hot kernel spills. Nothing computes, so this says nothing of results or speed.
docs/gpus.md lists what each kind of target needs.
"""

import argparse
import itertools
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
INCLUDES = [f"-I{ROOT}", f"-I{ROOT}/host/include"]

# Products, attention and recurrences, which take nearly all of a model's time.
HOT = re.compile(r"matvec|stream|tiles|flash|few_|queries|attention|head_scan|gated_delta")

# The most warps that one of a multiprocessor's four schedulers holds, and the registers they share.
NVIDIA_WARPS = {"sm_75": 8, "sm_86": 12, "sm_89": 12, "sm_90a": 16, "sm_120": 12}
NVIDIA_REGISTERS = 512
NVIDIA_REGISTER_STEP = 8

HIP_TARGETS = ["gfx90a", "gfx1030", "gfx1100", "gfx1201"]
# Debian 12's HIP headers make each barrier call a function that later device libraries lack. Those
# calls would cost half of the registers, so this spells the barrier as later headers do.
HIP_SOURCE = """
#include <hip/hip_runtime.h>
#define FENCE(order) __builtin_amdgcn_fence(order, "workgroup")
#define __syncthreads() \\
    (FENCE(__ATOMIC_RELEASE), __builtin_amdgcn_s_barrier(), FENCE(__ATOMIC_ACQUIRE))
#include "plugins/hip/kernels.hip"
"""
RADEONS = ["navi21", "navi31"]
# Every thread of these has the same registers, so their occupancy doesn't depend on the kernel.
INTEL_GPUS = ["tgl", "dg2", "bmg"]
# Vulkan builds other pipelines for a prompt than for a small batch.
PROMPT_TOKENS = ["512", "4"]


class Kernel(NamedTuple):
    name: str
    registers: int | None
    spills: int  # bytes or registers, as the compiler counts them
    occupancy: int | None  # warps or waves for each scheduler or SIMD


def run(
    command: list[str], environment: dict[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def output_of(command: list[str]) -> str:
    done = run(command)
    if done.returncode:
        sys.exit(f"{done.stdout[-2000:]}\n{command[0]} failed")
    return done.stdout


def number_in(report: str, pattern: str) -> int:
    found = re.search(pattern, report)
    if not found:
        sys.exit(f"the compiler's report has no `{pattern}`:\n{report[-2000:]}")
    return int(found[1])


def compile_cuda(target: str, args: argparse.Namespace) -> Iterator[Kernel]:
    command = [args.nvcc, "-std=c++17", "-O3", "-cubin", f"-arch={target}", "-Xptxas=-v"]
    command += [*INCLUDES, "-o", os.devnull, f"{ROOT}/plugins/cuda/kernels/all.cu"]

    log = output_of(command)
    # nvcc stops inlining once a kernel is large enough, which costs far more than a spill.
    called = set(re.findall(r"Function properties for (_Z\w+)", log))
    if called:
        sys.exit(f"nvcc didn't inline these for {target}:\n" + "\n".join(sorted(called)))

    for report in log.split("Compiling entry function 'kernel_")[1:]:
        registers = number_in(report, r"Used (\d+) registers")
        taken = registers + -registers % NVIDIA_REGISTER_STEP
        warps = min(NVIDIA_WARPS[target], NVIDIA_REGISTERS // taken)
        spills = number_in(report, r"(\d+) bytes spill stores")
        yield Kernel(report.split("'")[0], registers, spills, warps)


def compile_hip(target: str, args: argparse.Namespace) -> Iterator[Kernel]:
    command = [*args.clang.split(), "-x", "hip", "-std=c++17", "-O3", f"--offload-arch={target}"]
    command += ["--cuda-device-only", "-S", "-Rpass-analysis=kernel-resource-usage"]

    with tempfile.TemporaryDirectory() as scratch:
        source, assembly = Path(scratch) / "kernels.hip", Path(scratch) / "kernels.s"
        source.write_text(HIP_SOURCE)
        log = output_of([*command, *INCLUDES, "-o", str(assembly), str(source)])
        parts = re.split(r"^kernel_(\w+):", assembly.read_text(), flags=re.M)

    for name, code in zip(parts[1::2], parts[2::2], strict=True):
        if HOT.search(name) and "s_swappc" in code:
            sys.exit(f"{name} for {target} calls a function that wasn't inlined")

    # Scalar registers spill into the lanes of vector ones, and so never reach memory.
    for report in log.split("Function Name: kernel_")[1:]:
        yield Kernel(
            report.split()[0],
            number_in(report, r" VGPRs: (\d+)"),
            number_in(report, r"VGPRs Spill: (\d+)"),
            number_in(report, r"Occupancy \[waves/SIMD\]: (\d+)"),
        )


def build_pipelines(
    variables: dict[str, str], shim: str, args: argparse.Namespace
) -> Iterator[tuple[str, str]]:
    """Loads each model on a card that does nothing. Gives each pipeline's name and report."""
    if not args.shims or not args.model:
        sys.exit("Vulkan's targets need --shims and --model")

    with tempfile.TemporaryDirectory() as scratch:
        environment = os.environ | variables
        environment |= {"LD_PRELOAD": f"{args.shims}/{shim}", "XDG_CACHE_HOME": scratch}
        environment |= {"MESA_SHADER_CACHE_DISABLE": "true"}

        options = ["--device", "vulkan", "--set", "host.trials=no", "-n", "1", "-v", "-v"]

        for model, tokens in itertools.product(args.model, PROMPT_TOKENS):
            # Loading builds the pipelines. The run then fails, as such a card's logits are noise.
            log = run([args.backplane, "bench", model, "-p", tokens, *options], environment).stdout
            if " loaded in " not in log:
                sys.exit(f"{log[-2000:]}\n{model} didn't load")

            parts = re.split(r"vulkan: built (.*)", log)
            yield from zip(parts[1::2], parts[::2], strict=False)


def compile_for_radeon(target: str, args: argparse.Namespace) -> Iterator[Kernel]:
    variables = {"AMDGPU_GPU_ID": target, "RADV_DEBUG": "shaderstats,nocache"}
    for name, report in build_pipelines(variables, "libamdgpu_noop_drm_shim.so", args):
        yield Kernel(
            name,
            number_in(report, r"\nVGPRs: (\d+)"),
            number_in(report, r"Spilled VGPRs: (\d+)"),
            number_in(report, r"Subgroups per SIMD: (\d+)"),
        )


def compile_for_intel(target: str, args: argparse.Namespace) -> Iterator[Kernel]:
    variables = {"INTEL_STUB_GPU_PLATFORM": target, "INTEL_DEBUG": "cs"}
    variables |= {"ANV_ENABLE_PIPELINE_CACHE": "false"}
    for name, report in build_pipelines(variables, "libintel_noop_drm_shim.so", args):
        yield Kernel(name, None, number_in(report, r"(\d+):\d+ spills:fills"), None)


COMPILERS = (
    dict.fromkeys(NVIDIA_WARPS, compile_cuda)
    | dict.fromkeys(HIP_TARGETS, compile_hip)
    | dict.fromkeys(RADEONS, compile_for_radeon)
    | dict.fromkeys(INTEL_GPUS, compile_for_intel)
)


def report_target(target: str, args: argparse.Namespace) -> bool:
    """Prints the hot kernels, and any other that spills. False if a hot one does."""
    kernels = sorted(set(COMPILERS[target](target, args)))
    hot = [kernel for kernel in kernels if HOT.search(kernel.name)]
    if not hot:
        sys.exit(f"no hot kernel was compiled for {target}")

    print(f"{target:<50}{'registers':>10}{'spills':>8}{'occupancy':>11}")
    for kernel in kernels:
        if kernel in hot or kernel.spills:
            cells = f"{kernel.registers or '':>10}{kernel.spills:>8}{kernel.occupancy or '':>11}"
            print(f"  {kernel.name:<48}{cells}", flush=True)
    return not any(kernel.spills for kernel in hot)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("targets", nargs="+", choices=COMPILERS)
    parser.add_argument("--nvcc", default="nvcc")
    parser.add_argument("--clang", default="clang", help="19 or later, with any options it needs")
    parser.add_argument("--backplane", default="build/backplane")
    parser.add_argument("--shims", help="the folder of Mesa's lib*_noop_drm_shim.so")
    parser.add_argument("--model", action="append", help="Vulkan builds the kernels that it needs")
    args = parser.parse_args()

    spilling = [target for target in args.targets if not report_target(target, args)]
    if spilling:
        print("hot kernels spill on", ", ".join(spilling))
    return bool(spilling)


if __name__ == "__main__":
    sys.exit(main())
