"""The Vulkan plugin on lavapipe, with the validation layer, and on the lesser devices of a shim."""

import json
import subprocess
from array import array
from pathlib import Path

import pytest
from helpers import (
    CASES_OF_FEW_TYPES,
    MODELS,
    SANITIZED,
    SOFTWARE_CASES,
    assert_check_passes,
    assert_logits_match_the_cpu,
    build_library,
    in_this_order,
    run,
    run_json,
    sampled,
    soak,
    use_lavapipe,
    use_pocl,
    with_plugin,
)

pytestmark = pytest.mark.slow

Q4_K = 12


@pytest.fixture(scope="module")
def shim_folder(tmp_path_factory):
    with_plugin("vulkan")
    folder = tmp_path_factory.mktemp("shim")
    build_library(folder / "libvulkan.so.1", "tests/plugins/vulkan/vulkan_shim.c")
    return folder


@pytest.fixture(autouse=True)
def simulate(shim_folder, monkeypatch):
    use_lavapipe(monkeypatch)
    loader = subprocess.check_output(["cc", "-print-file-name=libvulkan.so.1"], text=True)
    monkeypatch.setenv("SHIM_LOADER", loader.strip())
    monkeypatch.setenv("LD_LIBRARY_PATH", str(shim_folder))
    # The driver and the layer keep memory for good; soak.c counts the plugin's own objects.
    monkeypatch.setenv("ASAN_OPTIONS", "exitcode=99:detect_leaks=0")

    def choose(**knobs):
        for name, value in knobs.items():
            monkeypatch.setenv(f"SHIM_{name.upper()}", str(value))

    return choose


def options(devices="vulkan", **settings):
    settings = {"validation": "yes", **settings}
    pairs = [("--set", f"plugin.vulkan.{key}={value}") for key, value in settings.items()]
    return [*with_plugin("vulkan"), "--device", devices, *(word for pair in pairs for word in pair)]


def check(*arguments, **settings):
    return run("check", "--json", *options(**settings), *arguments)


def assert_many_pass(cases, at_least, *arguments, device, **settings):
    # Lavapipe takes a second to compile each kernel, so the run under sanitizers samples the cases.
    result = check("--case", "self_attention/5" if SANITIZED else cases, *arguments, **settings)
    assert device in result.stderr
    assert_check_passes(result, 1 if SANITIZED else at_least)


def generate(*arguments, model="llama-q4_k.gguf", status=0):
    fixed = "--ids 5 -n 3 --temp 0 -b 1 -c 8 --precision f16 --ignore-eos --json"
    return run("run", MODELS / model, *fixed.split(), *arguments, status=status)


def ids_of(result):
    return json.loads(result.stdout)["ids"]


@pytest.mark.slow(seconds=200)
def test_check_with_every_feature():
    assert_many_pass(SOFTWARE_CASES, 1200, device="subgroups of 8, dot")


@pytest.mark.repetitive
def test_teams_that_share_a_subgroup(monkeypatch):
    """As those of 32 do on devices with 64 or 128. No weight type sums in a way of its own."""
    use_lavapipe(monkeypatch, subgroup_size=16)
    products = [f"matmul/{index}" for index in range(320) if index % 16 in (1, 5)]  # f16, q4_k
    cases = ["self_attention/5", "norm", "sums", "ordering", "model_attention/7", *products]
    result = check("--case", ",".join(cases), "-v", team=4)
    assert "subgroups of 16, dot" in result.stderr
    assert all(f"built matvec_{x}" in result.stderr for x in ("codes", "floats"))
    assert_check_passes(result, len(cases))


@pytest.mark.repetitive
def test_attention_of_few_rows_with_wide_heads(monkeypatch):
    use_lavapipe(monkeypatch, subgroup_size=16)
    cases = [f"model_attention/{index}" for index in (8, 9, 11, 24, 27)]
    cases += ["other_head_attention/13"]
    result = check("--case", ",".join(cases), "-v")
    assert all(f"built few_rows for {cache}" in result.stderr for cache in ("f16", "q8_0"))
    assert_check_passes(result, len(cases))


def test_kernels_with_their_arguments_folded_in():
    cases = sampled("self_attention/5", "experts/5", "cached_heads/0", "normed_residual/0")
    assert_check_passes(check("--case", ",".join(cases), specialize="always"), len(cases))


def test_groups_that_share_a_tile(simulate):
    """A discrete card has more processors than these products have tiles."""
    simulate(discrete=1)
    cases = sampled("feed_forward/37", "self_attention/37", "self_attention/45", "matmul_large/53")
    result = check("--case", ",".join(cases), "-v")
    assert "built join_tiles" in result.stderr
    assert_check_passes(result, len(cases))


@pytest.mark.parametrize(("discrete", "kernel"), [(0, "code_tiles"), (1, "tiles")])
def test_tiles_of_codes_need_a_dot_product_in_hardware(simulate, discrete, kernel):
    """Lavapipe's isn't, which is excused only in a software device."""
    simulate(discrete=discrete)
    assert f"built {kernel} for q4_k" in check("--case", "matmul_large/69", "-v").stderr


@pytest.mark.slow(seconds=100)
def test_check_on_a_phone_through_staging(simulate):
    simulate(phone=1, discrete=1, dispatches=2)
    assert_many_pass(CASES_OF_FEW_TYPES, 900, "--seed", 1, device="(baseline)", submit_dispatches=2)
    assert_check_passes(check("--case", "contract"), 10)


@pytest.mark.repetitive
def test_logits_match_the_cpu_with_subgroups_of_four(monkeypatch):
    use_lavapipe(monkeypatch, subgroup_size=4)
    assert_logits_match_the_cpu("llama-q4_k.gguf", *options())


def test_weights_larger_than_a_binding(simulate):
    simulate(binding=25000)
    assert_logits_match_the_cpu("llama-q6_k.gguf", *options(), "-c", 24)


@pytest.mark.parametrize(
    "cases", ["binary", "get_rows", "set_rows", "rope", "matmul_indexed/47", "matmul_indexed/33"]
)
def test_ops_are_cut_to_fit_a_binding(simulate, cases):
    simulate(binding=8192)  # A row is never cut, and the longest has 4,100 bytes.
    assert_check_passes(check("--case", cases), 1)


def test_a_weight_larger_than_an_allocation_is_cut(simulate):
    simulate(allocation=65536)
    result = generate(*options(), *in_this_order("vulkan", "cpu"))
    assert json.loads(result.stdout)["devices"] == ["vulkan:0"]
    assert ids_of(result) == ids_of(generate())


@pytest.mark.parametrize("budget", [{"submit_bytes": "1"}, {"submit_us": 1}])
def test_each_budget_cuts_the_list(simulate, budget):
    simulate(dispatches=3)
    assert_check_passes(check("--case", "feed_forward/32", **budget), 1)
    assert "too long" in run("check", *options(), "--case", "feed_forward/32", status=-6).stderr


# The three variants of the 8-bit kernel, then the two of the float one, then the plain product.
@pytest.mark.parametrize(
    ("refusals", "built"),
    [(1, "matvec_codes for q4_k (subgroups)"), (3, "matvec_floats"), (5, "plain_product")],
)
def test_a_refused_pipeline_gives_way_to_a_simpler_one(simulate, refusals, built):
    simulate(refuse=Q4_K, accept=refusals)
    result = check("--case", "matmul_large/5", "-v")
    assert f"built {built}" in result.stderr and "the driver refused" in result.stderr
    assert json.loads(result.stdout)["passed"] == 1


def test_a_node_with_no_pipeline_is_declined(simulate):
    simulate(refuse=Q4_K)
    result = generate(*options(), *in_this_order("vulkan", "cpu"))
    assert "can't build the kernel" in result.stderr
    assert "vulkan:0" in json.loads(result.stdout)["devices"]
    assert ids_of(result) == ids_of(generate())


def test_a_loss_at_any_submit_or_wait_is_an_error(simulate):
    simulate(discrete=1)
    for call in range(1, 200):
        simulate(lose=call)
        result = run("check", *options(), "--case", "pad/0", status=(0, 1))
        if result.returncode == 0:
            break
        assert "the device was lost" in result.stdout
    assert 10 < call < 199


@pytest.mark.parametrize(("discrete", "staging"), [(0, 0), (1, 16 << 20)])
def test_uploads_and_tokens_leave_everything_as_it_was(simulate, discrete, staging):
    simulate(discrete=discrete)
    counters = soak("vulkan", 20000, 1000 if discrete and not SANITIZED else 20, 5)
    assert counters["staging_bytes"] == staging


def test_intel_gets_its_narrowest_subgroups_and_no_matrices_before_xe2(simulate):
    simulate(intel=8)
    result = check("--case", "matmul_large/5,matmul_large/69", validation="no")
    assert "(subgroups of 8, dot)" in result.stderr
    assert_check_passes(result, 2)


@pytest.mark.repetitive
def test_kernels_that_spare_intels_registers(simulate):
    simulate(intel=8)
    cases = ["model_attention/1", "other_head_attention/12", "gated_delta/0", "gated_delta/3"]
    result = check("--case", ",".join(cases), "-v", validation="no")
    assert all(f"built {name}" in result.stderr for name in ("few_rows", "gated_delta"))
    assert_check_passes(result, len(cases))


def instructions_of(path):
    words = array("I", Path(path).read_bytes())[5:]
    while words:
        length = words[0] >> 16
        yield words[0] & 0xFFFF, words[1:length].tolist()
        del words[:length]


@pytest.mark.parametrize("case", ["matmul_large/69", "model_attention/29"])
def test_every_build_has_kernels_for_khr_matrices(simulate, monkeypatch, case):
    """Debian 12's lavapipe can't run them, so this reads what the driver is given."""
    use_lavapipe(monkeypatch, subgroup_size=16)
    simulate(intel=16)
    result = run("check", *options(validation="no"), "--case", case, status=1)
    assert "(subgroups of 16, dot, matrices)" in result.stderr and "refused" in result.stderr

    constant, divide, matrix_type, load, store, product = 43, 136, 4456, 4457, 4458, 4459
    code = list(instructions_of("matrices.spv"))
    values = {words[1]: words[2] for op, words in code if op == constant}
    uses = {words[0]: values[words[5]] for op, words in code if op == matrix_type}
    layouts = {(uses[words[0]], values[words[3]]) for op, words in code if op == load}

    assert sorted(uses.values()) == [0, 1, 2] and layouts >= {(0, 0), (1, 1)}
    assert {values[words[2]] for op, words in code if op == store} == {0}
    assert {uses[words[0]] for op, words in code if op == product} == {2}
    assert not [op for op, words in code if 5358 <= op <= 5362 or op == divide and words[0] in uses]


def test_no_driver(monkeypatch):
    monkeypatch.setenv("VK_ICD_FILENAMES", "/nonexistent.json")
    assert (
        "no devices, because the Vulkan loader finds no driver"
        in run("doctor", *with_plugin("vulkan")).stdout
    )
    assert run_json("devices", *with_plugin("vulkan"))["devices"][0]["name"] == "cpu:0"


@pytest.mark.parametrize("model", ["mamba", "qwen3moe", "gemma3"])
@pytest.mark.repetitive
def test_one_model_across_vulkan_opencl_and_the_cpu(model, monkeypatch, tmp_path):
    use_pocl(monkeypatch, tmp_path)
    caps = {"qwen3moe": 160, "gemma3": 260, "mamba": 150}[model]
    split = [*options(), *in_this_order("vulkan", "opencl", "cpu"), "-c", 24]
    for name in ("vulkan", "opencl"):
        split += ["--set", f"device.{name}.memory={caps} KiB"]
    devices = run_json("run", MODELS / model, "--ids", 5, "-n", 1, "-b", 1, *split)["devices"]
    assert devices == ["vulkan:0", "opencl:0", "cpu:0"]
    assert_logits_match_the_cpu(model, *split)
