"""The OpenCL plugin on PoCL, and under Oclgrind."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from helpers import (
    BUILD,
    CASES_OF_FEW_TYPES,
    MODELS,
    SANITIZED,
    assert_check_passes,
    assert_logits_match_the_cpu,
    build_library,
    in_this_order,
    needs,
    run,
    run_json,
    sampled,
    soak,
    use_pocl,
    with_plugin,
)

pytestmark = pytest.mark.slow

# A small case of each kernel that OpenCL runs. A case's sizes come from its name and the seed.
KERNELS = {
    "elementwise": "unary/0",
    "rope": "rope/0",
    "causal_conv": "causal_conv/2",
    "channel_scan": "selective_scan/8",
    "head_scan": "selective_scan/5",
    "gated_delta": "gated_delta/5",
    "gated_norm": "gated_norm/1",
    "shortlist": "shortlist/1",
    "pick_experts": "routing/3",
    "select_blocks": "select_blocks/0",
    "hash_ngrams": "hash_ngrams/0",
    "row_sums": "norm/1",
    "cumsum": "sums/2",
    "top_k": "ordering/17 --seed 7",
    "argsort": "ordering/18 --seed 8",
    "copy": "copy/10",
    "gather": "pad/0",
    "plain_product": "matmul_batched/5",
    "attention": "model_attention/0",
    "cut_queries": "batch_attention/0",
    "merge_splits": "model_attention/0",
    "matvec_codes": "matmul/54",
    "matvec_floats": "matmul/5",
    "tiles": "matmul/245 --seed 2",
    "join_tiles": "matmul/229 --seed 8",
    "short_top_k": "experts/0",
    "weighted_sum": "weighted_sum/1",
    "finish_heads": "self_attention/0",
    "few_pairs": "matmul/0 --seed 1",
    "aligned_norm": "normed_residual/0",
    "split_rows": "matmul/180",
    "route": "matmul_indexed/1 --seed 23",
}


@pytest.fixture(autouse=True)
def on_pocl(monkeypatch, tmp_path):
    use_pocl(monkeypatch, tmp_path)


@pytest.fixture
def shared_cache(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "kernels"))


def options(devices="opencl"):
    return [*with_plugin("opencl"), "--device", devices]


def check(*arguments, **how):
    return run("check", "--json", *options(), *arguments, **how)


@pytest.mark.slow(seconds=300)
def test_check(shared_cache):
    # PoCL takes seconds to compile each kernel, so the run under sanitizers samples the cases.
    if SANITIZED:
        assert_check_passes(check("--case", "contract"), 10)
        return

    assert_check_passes(check("--case", CASES_OF_FEW_TYPES), 900)


def test_logits_match_the_cpu_and_arguments_are_set_once(shared_cache):
    assert_logits_match_the_cpu("llama-f16.gguf" if SANITIZED else "llama-q4_k.gguf", *options())
    # Other tests needn't have cached every kernel of these batch sizes.
    soak("opencl", 100, 20, 5)
    assert soak("opencl", 100, 20, 5)["compilations"] == 0


def test_the_cache(monkeypatch, tmp_path):
    def builds():
        result = check("--case", "pad/0", "-v")
        assert_check_passes(result, 1)
        return result.stderr.count("built gather")

    assert (builds(), builds()) == (1, 0)
    folder = tmp_path / "cache/backplane/opencl"
    (entry,) = folder.iterdir()
    whole = entry.read_bytes()
    for damaged in (b"", whole[:-1], whole[:-9] + bytes(x ^ 1 for x in whole[-9:])):
        entry.write_bytes(damaged)
        assert (builds(), builds()) == (1, 0)
    # A file in the folder's place stops even root from writing there.
    shutil.rmtree(folder)
    folder.touch()
    assert builds() == 1


def test_a_failed_build_declines_the_node_and_keeps_the_log(shared_cache):
    broken = [*options(), *in_this_order("opencl", "cpu")]
    broken += ["--set", "plugin.opencl.build_options=-Dkernel_copy=@"]
    few_tokens = "--ids 5 -n 2 -b 1 -c 8 --temp 0 --json"
    generate = ["run", MODELS / "llama-f16.gguf", *few_tokens.split()]
    result = run(*generate, *broken, "-v")
    assert "get_rows runs on cpu:0" in result.stderr and "error" in result.stderr
    assert json.loads(result.stdout)["devices"] == ["opencl:0", "cpu:0"]
    assert json.loads(result.stdout)["ids"] == json.loads(run(*generate).stdout)["ids"]
    assert "the kernel copy for floats didn't build" in run("doctor", *options()).stderr


def test_groups_follow_the_device(monkeypatch):
    monkeypatch.setenv("POCL_MAX_WORK_GROUP_SIZE", "16")
    for case in ("sums", "matmul_large/69"):
        assert_check_passes(check("--case", case), 1)


def test_weights_that_are_loaded_ahead(shared_cache):
    """As with NVIDIA's driver."""
    cases = sampled("matmul_large/21", "matmul_large/87", "feed_forward/20", "experts/5")
    ahead = "plugin.opencl.build_options=-DLOADS_AHEAD"
    assert_check_passes(check("--case", ",".join(cases), "--set", ahead), len(cases))


def test_several_devices(monkeypatch):
    monkeypatch.setenv("POCL_DEVICES", "pthread basic")
    names = [device["name"] for device in run_json("devices", *options())["devices"]]
    assert names == ["opencl:0", "opencl:1", "cpu:0"]


def test_no_platform(tmp_path):
    (tmp_path / "vendors/pocl.icd").unlink()
    assert (
        "no devices, because the OpenCL loader finds no platform"
        in run("doctor", *with_plugin("opencl")).stdout
    )


@pytest.mark.parametrize(
    ("platform", "variant"),
    [
        ("OpenCL 3.0 PoCL 5.0+debian  Linux", "baseline"),
        ("OpenCL 3.0 PoCL 6.0  Linux", "baseline"),
        ("OpenCL 3.0 PoCL 7.0  Linux", "baseline"),
        ("OpenCL 3.0 PoCL 7.1  Linux", "subgroups"),
        ("OpenCL 3.0 PoCL 10.0  Linux", "subgroups"),
        ("OpenCL 3.0 ", "subgroups"),
    ],
)
def test_shuffles_are_kept_from_drivers_that_miscompile_them(
    platform, variant, monkeypatch, tmp_path
):
    build_library(tmp_path / "libOpenCL.so.1", "tests/plugins/opencl/opencl_stub.c")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    monkeypatch.setenv("STUB_PLATFORM", platform)
    assert f"Stub ({variant})" in run("devices", *with_plugin("opencl")).stdout


# Oclgrind and a sanitizer each want to be loaded first.
if not SANITIZED:

    @pytest.mark.parametrize("kernel", KERNELS)
    def test_each_kernel_is_clean_under_oclgrind(kernel, monkeypatch, tmp_path):
        drivers = sorted(Path("/usr/lib").glob("oclgrind/liboclgrind-rt-icd.so"))
        needs(drivers, "Oclgrind")
        # As a driver, since its preloaded library doesn't reach one that is opened at run time.
        (tmp_path / "vendors/pocl.icd").write_text(f"{drivers[0]}\n")
        result = check(
            "--case",
            *KERNELS[kernel].split(),
            "-v",
            through=["oclgrind", "--data-races", "--compute-units", "4", "--log", "findings"],
        )
        assert "Oclgrind" in result.stderr and f"built {kernel}" in result.stderr
        assert_check_passes(result, 1)
        assert Path("findings").read_text() == ""


@pytest.mark.parametrize("types", ["", "-DWITH_EXTRA_TYPES -DWITHOUT_BASIC_TYPES"])
def test_the_source_compiles_for_nvidia(types):
    """No software driver takes this variant, and a card that refuses it only runs slower."""
    needs(shutil.which("clang-14"), "clang-14")
    sizes = "THREADS=128 TEAM=32 TILE_SCALE=64 TYPE=1 SHARED_WORDS=256 SHARED_QUADS=1024"
    defined = f"WITH_PTX ENTRY=entry RUN=run_few_rows ONLY_few_rows {sizes}"
    language = "-x cl -cl-std=CL1.2 -target nvptx64-nvidia-nvcl -include opencl-c.h"
    flags = [*language.split(), *types.split(), *(f"-D{word}" for word in defined.split())]
    source = BUILD / "plugins/opencl/source.cl"

    compiled = subprocess.run(
        ["clang-14", "-fsyntax-only", "-w", *flags, source], capture_output=True, text=True
    )
    assert compiled.returncode == 0, compiled.stderr
