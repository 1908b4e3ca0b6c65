"""The HIP plugin with AMD's own kernels, run on this processor as an emulated card."""

import subprocess

import pytest
from helpers import SOURCE, assert_check_passes, build_library, run
from stub_drivers import build_hip_over_cuda, hip_plugin

pytestmark = [pytest.mark.slow, pytest.mark.repetitive, pytest.mark.xdist_group("emulated card")]

EMULATION = SOURCE / "tests/plugins/hip/emulation"
# One target for each layout of fragments, and the macro that its kernels go by.
TARGETS = {"gfx1100": "__GFX11__", "gfx1201": "__GFX12__", "gfx90a": "__gfx90a__"}
# Prompts with floats, blocks and a codebook; a gate, RoPE and the cache; experts; and f16's range.
CASES = [
    "matmul_extreme/21",
    "extra_prompt/20",
    "feed_forward/37",
    "self_attention/37",
    "loud_matmul/49",
    "experts/37",
]


@pytest.fixture(scope="module")
def drivers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    sources = ["tests/plugins/cuda/cuda_stub.c", EMULATION / "card.c"]
    build_library(folder / "libcuda.so.1", *sources, flags=["-O1"])
    build_hip_over_cuda(folder)
    return folder


@pytest.fixture(scope="module")
def hip(tmp_path_factory):
    return hip_plugin(tmp_path_factory.mktemp("hip"))


def compile_kernels(target, drivers):
    command = ["c++", "-std=c++17", "-shared", "-fPIC", "-w", "-fno-strict-aliasing"]
    command += ["-D__HIP__", f"-D__{target}__", f"-D{TARGETS[target]}"]
    command += [f"-I{folder}" for folder in (EMULATION, SOURCE, SOURCE / "host/include")]
    command += ["-Wl,--no-as-needed", f"-L{drivers}", "-l:libcuda.so.1"]
    kernels = drivers / f"{target}.so"
    subprocess.run(
        [*command, "-xc++", SOURCE / "plugins/hip/kernels.hip", "-o", kernels], check=True
    )
    return kernels


@pytest.mark.parametrize("target", TARGETS)
def test_matrix_cores(hip, drivers, target, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(drivers))
    monkeypatch.setenv("HIP_OVER_CUDA_KERNELS", __file__)
    monkeypatch.setenv("HIP_OVER_CUDA_TARGET", target)
    monkeypatch.setenv("EMULATED_KERNELS", str(compile_kernels(target, drivers)))
    monkeypatch.setenv("STUB_TELLS", "1")

    options = [*hip.options, "--device", "hip:0", "--set", "plugin.hip.graphs=no"]
    result = run("check", "--json", "--case", ",".join(CASES), *options)
    assert_check_passes(result, 6)
    for kernel in ("matrix_tiles", "extra_matrix_tiles", "join_tiles", "route"):
        assert f"launched kernel_{kernel}\n" in result.stderr
