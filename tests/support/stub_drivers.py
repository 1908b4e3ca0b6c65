"""Builds the CUDA and HIP plugins, and their drivers, for tests that have no card."""

import os
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

from helpers import BUILD, SOURCE, build_library, built_plugin, needs, with_plugin


class Plugin(NamedTuple):
    name: str
    file: Path

    @property
    def options(self):
        return with_plugin(self.name, self.file)


def make_variable(name):
    makefile = (BUILD / "Makefile").read_text().replace("\\\n", " ")
    return re.search(rf"^{name} =(.*)", makefile, re.M)[1].split()


def build_without_kernels(name, sources, flags, folder):
    """The stub runs no kernels. So where the build has none, the plugin's C is tested without."""
    if built_plugin(name).exists():
        return Plugin(name, built_plugin(name))

    for image in ("cuda/kernels.fatbin", "hip/kernels.hsaco"):
        path = folder / "plugins" / image
        path.parent.mkdir(parents=True)
        path.write_text("__CLANG_OFFLOAD_BUNDLE__")

    common = ["-shared", "-fPIC", "-fvisibility=hidden", "-D_GNU_SOURCE", '-DTARGETS="nothing"']
    includes = [f"-I{SOURCE}", f"-I{SOURCE}/host/include"]
    inputs = [*sources, BUILD / "plugins/common/.libs/libgpu.a", "-lm"]
    command = ["cc", *common, *flags, *includes, *inputs, "-o", f"{name}.so"]
    subprocess.run(command, cwd=folder, check=True)
    return Plugin(name, folder / f"{name}.so")


def cuda_plugin(folder):
    sources = SOURCE.glob("plugins/cuda/*.c")
    return build_without_kernels("cuda", sources, ["-DTOOLKIT_MAJOR=12"], folder)


def hip_flags():
    return ["-D__HIP_PLATFORM_AMD__", *make_variable("HIP_CPPFLAGS")]


def hip_plugin(folder):
    include = ["cc", "-E", *hip_flags(), "-include", "hip/hip_runtime_api.h", "-x", "c", os.devnull]
    needs(subprocess.run(include, capture_output=True).returncode == 0, "the HIP headers")

    shared = [SOURCE / name for name in make_variable("gpu_sources") if name.endswith(".c")]
    sources = [*shared, *SOURCE.glob("plugins/hip/*.c")]
    return build_without_kernels("hip", sources, ["-DFOR_HIP", *hip_flags()], folder)


def build_hip_over_cuda(folder):
    sources = ["tests/plugins/cuda/hip_over_cuda.c", "plugins/common/runtime/library.c"]
    build_library(folder / "libamdhip64.so.7", *sources, flags=hip_flags())


def describe_cards(monkeypatch, clock_khz=0, **attributes):
    numbers = {"integrated": 18, "bus_bits": 37, "major": 75, "minor": 76, "shared_bytes": 81}
    numbers |= {"processors": 16}
    monkeypatch.setenv("STUB_TELLS", "1")
    monkeypatch.setenv("STUB_CLOCK_KHZ", str(clock_khz))
    for name, value in attributes.items():
        monkeypatch.setenv(f"STUB_ATTRIBUTE_{numbers[name]}", str(value))
