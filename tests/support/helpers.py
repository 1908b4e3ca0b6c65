"""What the Python tests share: running the program that was built, and setting up drivers."""

import base64
import json
import math
import os
import subprocess
from array import array
from pathlib import Path

import pytest

SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("BUILD_DIR", SOURCE / "build"))
MODELS = BUILD / "tests/models"
MOCK = BUILD / "tests/.libs/mock.so"
CPU = BUILD / "plugins/.libs/cpu.so"
REMOTE = BUILD / "plugins/.libs/remote.so"
POCL = Path("/etc/OpenCL/vendors/pocl.icd")
# The real program rather than libtool's wrapper script, which is slow to start.
PROGRAM = BUILD / ".libs/backplane"
WITH_MOCK = ["--set", f"host.plugin_path={MOCK}:{CPU}"]
SANITIZED = b"__asan_init" in PROGRAM.read_bytes()

# Drivers key their compiled kernels by content, so tests and builds may all share them.
DRIVER_CACHE = Path(os.environ.get("DRIVER_CACHE", BUILD / "tests/driver-cache"))

# A software driver takes seconds to compile each kernel for each type. So of the extra types it
# runs every decoder, in one kernel, and then a case for each other kernel and kind of layout.
EXTRA_FAMILIES = ["token", "batch", "prompt", "extreme", "precise", "experts", "mix"]
EXTRA_SAMPLE = ["token/3", "token/6", "token/7", "token/16", "prompt/18", "precise/40"]
SOFTWARE_CASES = ",".join(
    [*(f"^extra_{name}" for name in EXTRA_FAMILIES), *(f"extra_{name}" for name in EXTRA_SAMPLE)]
)

# The GPU plugins share their decoders, and the list above runs each basic type's in every kernel.
# So further runs take only rows, and the product of one token, of most types.
SHARED_TYPES = "bf16 q4_0 q4_1 q5_0 q5_1 q2_k q3_k q5_k iq4_nl iq4_xs mxfp4"
# They also leave out the longest prompts and most wide heads, which take minutes, and have no
# kernel of their own there.
LONG_CASES = [f"{kind}model_attention/{at}" for kind in ("", "loud_") for at in (7, 15, 23, 31)]
LONG_CASES += ["odd_head_attention/7", "odd_head_attention/15"]
LONG_CASES += [f"wide_head_attention/{at}" for at in range(2, 12)]
CASES_OF_FEW_TYPES = ",".join(
    [
        SOFTWARE_CASES,
        *(f"^{name}" for name in LONG_CASES),
        *(f"^{name}" for name in SHARED_TYPES.split()),
        "get_rows",
        *(f"matmul/{index}" for index in range(16)),
    ]
)


def sampled(*variants):
    """Variants that run the same code: the plain build takes all, and the sanitizers the first."""
    return variants[:1] if SANITIZED else variants


def environment():
    # A sanitizer's finding must not pass for one of the program's own failures. The quarantine is
    # ample for tiny models, and spares the page faults of the usual 256 MB.
    sanitizers = {
        "ASAN_OPTIONS": "exitcode=99:handle_sigill=1:quarantine_size_mb=32",
        "UBSAN_OPTIONS": "halt_on_error=1:exitcode=99",
    }
    libraries = f"{BUILD}/lib/.libs:{os.environ.get('LD_LIBRARY_PATH', '')}".rstrip(":")
    return {**sanitizers, **os.environ, "LD_LIBRARY_PATH": libraries}


def run(*arguments, status=0, stdin=b"", through=(), program=PROGRAM):
    """`status` is the exit status to expect, or a tuple of them. `through` is a launcher."""
    command = [*through, program, *map(str, arguments)]
    result = subprocess.run(
        command, input=stdin, capture_output=True, env=environment(), timeout=900
    )
    result.stdout, result.stderr = result.stdout.decode(), result.stderr.decode(errors="replace")

    allowed = status if isinstance(status, tuple) else (status,)
    assert result.returncode in allowed, result.stdout + result.stderr
    return result


def run_json(*arguments, **options):
    return json.loads(run(*arguments, "--json", **options).stdout)


def error_of(*arguments, status=1):
    result = run(*arguments, status=status)
    assert result.stdout == ""
    return result.stderr


def needs(available, what):
    """CI installs everything that tests need, so there a skip would hide a failure."""
    if available:
        return
    if os.environ.get("CI"):
        pytest.fail(f"needs {what}")
    pytest.skip(f"needs {what}")


def fixture(name):
    return json.loads((SOURCE / "tests/fixtures" / name).read_text())


def split_rows(data, count):
    values = array("f", base64.b64decode(data) if isinstance(data, str) else data)
    width = len(values) // count
    return [values[i * width : (i + 1) * width] for i in range(count)]


def logits_of(model, ids, *options):
    run("run", model, "--ids", ",".join(map(str, ids)), "-n", 1, "--logits", "row.bin", *options)
    return split_rows(Path("row.bin").read_bytes(), 1)[0]


def distance(row, exact):
    """The length of the error, relative to that of the exact row."""
    return math.dist(row, exact) / math.hypot(*exact)


def build_library(path, *sources, flags=()):
    """Compiles a stand-in for a driver."""
    common = ["-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", "-D_GNU_SOURCE"]
    includes = [f"-I{SOURCE}", f"-I{SOURCE}/host/include"]
    files = [SOURCE / source for source in (*sources, "support/util.c")]
    subprocess.run(["cc", *common, *flags, *includes, *files, "-o", path], check=True)


def build_altered(statement, *flags):
    """Compiles bad.so: the mock plugin, with a C statement that spoils its table."""
    source, include = SOURCE / "tests/support/plugins/altered.c", SOURCE / "host/include"
    defines = [f"-DALTER={statement}", f'-DMOCK_PATH="{MOCK}"']
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-I", include, *defines, source, "-o", "bad.so", *flags],
        check=True,
    )


def built_plugin(name):
    return BUILD / f"plugins/.libs/{name}.so"


def with_plugin(name, plugin=None):
    """Options that load only that plugin and the CPU's. `plugin` replaces the file of the build."""
    plugin = plugin or built_plugin(name)
    needs(plugin.exists(), f"the {name} plugin")
    # A stand-in for a card would fail its trial, or take minutes over it.
    untried = ["--config", "/dev/null", "--set", "host.trials=no"]
    return [*untried, "--set", f"host.plugin_path={plugin}:{CPU}"]


def in_this_order(*names):
    """Options that fill those plugins' devices in the order given, however slow the first is."""
    paths = [Path(f"unrated-{name}.so").resolve() for name in names]
    for name, path in zip(names, paths, strict=True):
        wrapped = f'-DWRAPPED_PATH="{built_plugin(name)}"'
        build_library(path, "tests/support/plugins/unrated.c", flags=[wrapped])

    plugins = ":".join(map(str, paths))
    return ["--set", f"host.plugin_path={plugins}", "--device", ",".join(names)]


def use_lavapipe(monkeypatch, subgroup_size=8):
    drivers = sorted(Path("/usr/share/vulkan/icd.d").glob("lvp_icd*.json"))
    needs(drivers, "lavapipe")
    monkeypatch.setenv("VK_ICD_FILENAMES", str(drivers[0]))
    monkeypatch.setenv("LP_NATIVE_VECTOR_WIDTH", str(32 * subgroup_size))
    # Its cache's keys may not tell the sizes apart.
    DRIVER_CACHE.mkdir(parents=True, exist_ok=True)
    monkeypatch.setenv("MESA_SHADER_CACHE_DIR", str(DRIVER_CACHE / f"lavapipe-{subgroup_size}"))


def use_pocl(monkeypatch, tmp_path):
    needs(POCL.exists(), "PoCL")
    monkeypatch.setenv("POCL_CACHE_DIR", str(DRIVER_CACHE / "pocl"))
    (tmp_path / "vendors").mkdir()
    driver = tmp_path / "vendors/quick_pocl.so"
    pocl = POCL.read_text().strip()
    link = ["-Wl,--no-as-needed", pocl if os.path.isabs(pocl) else f"-l:{pocl}"]
    source = SOURCE / "tests/plugins/opencl/quick_pocl.c"
    subprocess.run(["cc", "-shared", "-fPIC", source, *link, "-o", driver], check=True)
    (tmp_path / "vendors/pocl.icd").write_text(f"{driver}\n")
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path / "vendors"))

    # PoCL then compiles each kernel once, and doesn't try to vectorize across a group.
    monkeypatch.setenv("POCL_WORK_GROUP_SPECIALIZATION", "0")
    monkeypatch.setenv("POCL_WORK_GROUP_METHOD", "loops")
    # PoCL keeps memory for good, and its compiler's threads upset the sanitizer's signal stacks.
    monkeypatch.setenv("ASAN_OPTIONS", "exitcode=99:detect_leaks=0:use_sigaltstack=0")


def soak(name, *counts, plugin=None):
    """Fails if the plugin's counters grow; gives their last values."""
    settings = [with_plugin(name, plugin)[-1], f"host.devices={name}", "host.disable="]
    settings.append("host.trials=no")
    report = run(MODELS / "llama-f16.gguf", *counts, *settings, program=BUILD / "tests/.libs/soak")
    last = report.stdout.splitlines()[-1].split()
    return {key: int(value) for key, value in (word.split("=") for word in last if "=" in word)}


def assert_check_passes(result, at_least):
    counts = json.loads(result.stdout)
    assert (counts["failed"], counts["declined"]) == (0, 0), counts["cases"]
    assert counts["passed"] >= at_least
    assert "warning:" not in result.stderr


def assert_logits_match_the_cpu(model, *options):
    """In one batch and token by token. At f16, as 8-bit activations would hide a small mistake."""
    ids, exact = range(3, 23), ["--precision", "f16"]
    wanted = logits_of(MODELS / model, ids, *exact, "--device", "cpu")
    for batch in (20, 1):
        found = logits_of(MODELS / model, ids, *exact, "-b", batch, *options)
        assert distance(found, wanted) < 3e-3
