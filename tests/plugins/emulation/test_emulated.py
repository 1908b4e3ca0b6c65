"""The HIP and CUDA plugins with their own kernels, run on this processor as emulated cards."""

import subprocess

import pytest
from helpers import SOURCE, assert_check_passes, build_library, run
from stub_drivers import build_hip_over_cuda, cuda_plugin, describe_cards, hip_plugin

pytestmark = [pytest.mark.slow, pytest.mark.repetitive, pytest.mark.xdist_group("emulated card")]

EMULATION = SOURCE / "tests/plugins/emulation"
# One target for each layout of fragments, and the macro that its kernels go by.
AMD_TARGETS = {"gfx1100": "__GFX11__", "gfx1201": "__GFX12__", "gfx90a": "__gfx90a__"}
# Prompts with floats, blocks and a codebook; a gate, RoPE and the cache; experts; and f16's range.
CASES = [
    "matmul_extreme/21",
    "extra_prompt/20",
    "feed_forward/37",
    "self_attention/37",
    "loud_matmul/49",
    "experts/37",
]
# Few queries and a prompt over q8_0; and heads so wide that warps share them, over either cache.
ATTENTION_CASES = [f"other_head_attention/{index}" for index in (11, 13, 15, 20)]


@pytest.fixture(scope="module")
def drivers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    sources = ["tests/plugins/cuda/cuda_stub.c", EMULATION / "card.c"]
    build_library(folder / "libcuda.so.1", *sources, flags=["-O1"])
    return folder


@pytest.fixture(scope="module")
def hip(tmp_path_factory, drivers):
    plugin = hip_plugin(tmp_path_factory.mktemp("hip"))
    build_hip_over_cuda(drivers)
    return plugin


@pytest.fixture(scope="module")
def cuda(tmp_path_factory):
    return cuda_plugin(tmp_path_factory.mktemp("cuda"))


@pytest.fixture
def load_kernels(drivers, monkeypatch, tmp_path):
    def load(source, *flags):
        command = ["c++", "-std=c++17", "-shared", "-fPIC", "-w", "-fno-strict-aliasing", *flags]
        command += [f"-I{folder}" for folder in (EMULATION, SOURCE, SOURCE / "host/include")]
        command += ["-Wl,--no-as-needed", f"-L{drivers}", "-l:libcuda.so.1"]
        kernels = tmp_path / "kernels.so"
        subprocess.run([*command, "-xc++", SOURCE / source, "-o", kernels], check=True)

        monkeypatch.setenv("LD_LIBRARY_PATH", str(drivers))
        monkeypatch.setenv("EMULATED_KERNELS", str(kernels))
        monkeypatch.setenv("STUB_TELLS", "1")

    return load


def assert_cases_pass(plugin, cases, kernels):
    options = ["--device", f"{plugin.name}:0", "--set", f"plugin.{plugin.name}.graphs=no"]
    result = run("check", "--json", "--case", ",".join(cases), *plugin.options, *options)
    assert_check_passes(result, len(cases))
    for kernel in kernels:
        assert f"launched kernel_{kernel}\n" in result.stderr


@pytest.mark.parametrize("target", AMD_TARGETS)
def test_amds_matrix_cores(hip, load_kernels, target, monkeypatch):
    monkeypatch.setenv("HIP_OVER_CUDA_KERNELS", __file__)
    monkeypatch.setenv("HIP_OVER_CUDA_TARGET", target)
    macros = ["-D__HIP__", f"-D__{target}__", f"-D{AMD_TARGETS[target]}"]
    load_kernels("plugins/hip/kernels.hip", *macros)
    assert_cases_pass(hip, CASES, ["matrix_tiles", "extra_matrix_tiles", "join_tiles", "route"])


@pytest.mark.parametrize(
    ("name", "architecture", "kernels"),
    [
        ("GeForce RTX 3090", 86, ["integer_tiles_64", "matrix_tiles_64", "flash_Q8_0_640"]),
        ("GeForce GTX 1660", 75, ["code_tiles", "extra_code_tiles", "few_rows"]),
    ],
)
def test_a_geforce(cuda, load_kernels, monkeypatch, name, architecture, kernels):
    describe_cards(monkeypatch, major=architecture // 10, minor=architecture % 10)
    monkeypatch.setenv("STUB_NAME", f"NVIDIA {name}")
    monkeypatch.setenv("STUB_ARCHITECTURE", str(architecture))
    flags = [f"-D__CUDA_ARCH__={architecture}0", "-include", "cuda_fp16.h"]
    load_kernels("plugins/cuda/kernels/all.cu", *flags)
    assert_cases_pass(cuda, [*CASES, *ATTENTION_CASES], kernels)
