"""Devices in a worker process, and on other MPI ranks."""

import json
import math
import os
import re
import shutil
import signal
import subprocess
import time
from array import array
from pathlib import Path

import pytest
from helpers import (
    BUILD,
    CPU,
    MOCK,
    MODELS,
    PROGRAM,
    REMOTE,
    SANITIZED,
    assert_check_passes,
    build_altered,
    environment,
    error_of,
    needs,
    run,
    run_json,
)

LLAMA = MODELS / "llama-f32.gguf"
MPI = BUILD / "plugins/.libs/mpi.so"
GENERATE = ["--ids", "5,6,7", "--temp", 0, "--ignore-eos", "--precision", "f32", "-c", 64, "-b", 8]
# The sanitizers see every case in test_check.py; here a sample covers the transports.
CASES, CASE_COUNT = (["--case", "tangle"], 10) if SANITIZED else ([], 1200)
LOOPBACK = """--allow-run-as-root --oversubscribe --bind-to none --host localhost:3
    --mca plm isolated --mca pml ob1 --mca oob_tcp_if_include lo --mca btl self,tcp
    --mca btl_tcp_if_include lo"""


def sets(*settings):
    return [word for setting in settings for word in ("--set", setting)]


def isolating(name, *settings):
    needs(REMOTE.exists(), "the remote plugin")
    path = f"host.plugin_path={MOCK}:{CPU}:{REMOTE}"
    return sets(path, f"plugin.{name}.isolate=yes", *settings)


def generate(*options, tokens=20, model=LLAMA, **how):
    result = run("run", model, *GENERATE, "-n", tokens, "--json", *options, **how)
    return json.loads(result.stdout), result.stderr


@pytest.fixture
def ranks(monkeypatch):
    needs(MPI.exists() and shutil.which("mpirun"), "Open MPI")
    # Open MPI keeps memory for good.
    monkeypatch.setenv("ASAN_OPTIONS", "exitcode=99:detect_leaks=0")
    return lambda count: ["mpirun", *LOOPBACK.split(), "-n", str(count)]


def start(*arguments, through=()):
    """Returns once tokens flow."""
    command = [*through, PROGRAM, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "bufsize": 0}
    process = subprocess.Popen(command, env=environment(), stdin=subprocess.DEVNULL, **pipes)
    return process, process.stdout.read(1)


def children(process):
    lists = Path(f"/proc/{process.pid}/task").glob("*/children")
    return sorted(int(child) for path in lists for child in path.read_text().split())


def status_of(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return ["Z"]


@pytest.mark.slow
def test_check_through_a_worker():
    result = run("check", "--json", "--device", "cpu", *CASES, *isolating("cpu"))
    assert_check_passes(result, CASE_COUNT)


@pytest.mark.parametrize("name", ["mock", "cpu"])
def test_contracts_and_logits_through_a_worker(name):
    options = [*isolating(name, "plugin.cpu.pack=yes"), "--device", name]
    assert_check_passes(run("check", "--json", "--case", "contract", *options), 10)
    generate(*options, "--logits", "there", model=MODELS / "llama-q4_k.gguf")
    here = sets(f"plugin.{name}.isolate=no")
    generate(*options, *here, "--logits", "here", model=MODELS / "llama-q4_k.gguf")
    assert Path("here").read_bytes() == Path("there").read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("number", "call", "words"),
    [
        (signal.SIGABRT, 150, "signal 6"),
        (signal.SIGKILL, 4, "signal 9"),
        (signal.SIGSTOP, 150, "didn't answer within the timeout of 2 s"),
    ],
)
def test_a_driver_that_crashes_or_hangs_loses_no_token(number, call, words):
    fault = [f"plugin.mock.fail_signal={int(number)}", f"plugin.mock.fail_call={call}"]
    result, log = generate(*isolating("mock", *fault, "plugin.remote.timeout=2"))
    assert words in log and "a device was lost" in log
    assert result["ids"] == generate()[0]["ids"]


def test_killing_a_worker_in_mid_generation_loses_no_token():
    command = ["run", LLAMA, *GENERATE, "-n", 50]
    options = isolating("mock", "plugin.mock.delay_us=20000", "host.devices=mock")
    process, first = start(*command, *options)
    os.kill(children(process)[0], signal.SIGKILL)
    rest, log = process.communicate()
    assert process.returncode == 0 and b"opened again: mock:0" in log and b"signal 9" in log
    assert (first + rest).decode() == run(*command).stdout


@pytest.mark.parametrize("cards", [1, 2])
def test_a_worker_that_keeps_dying_is_given_up(cards):
    fault = [f"plugin.mock.fail_signal={int(signal.SIGKILL)}", "plugin.mock.fail_call=100"]
    result, log = generate(*isolating("mock", *fault, f"plugin.mock.devices={cards}"))
    assert log.count("opened again: mock:0") == 2 and "goes to the others" in log
    assert result["ids"] == generate()[0]["ids"] and "cpu:0" in result["devices"]


def test_a_busy_worker_does_not_outlive_its_host():
    slow = isolating("mock", "plugin.mock.delay_us=20000")
    process, _ = start("run", LLAMA, *GENERATE, "-n", 50, *slow)
    (worker,) = children(process)
    process.kill()
    # The worker shares the pipe, which therefore ends only when it does.
    process.communicate(timeout=60)
    while status_of(worker)[0] == "R":
        time.sleep(0.01)
    assert status_of(worker)[0] in "ZX"


def test_an_isolated_plugin_keeps_its_settings_and_reasons():
    settings = run("config", *isolating("mock", "plugin.mock.devices=2")).stdout
    assert "devices = 2" in settings and "[device.mock:1]" in settings and "delay_us" in settings
    assert "bad value 'x' for plugin.mock.devices" in error_of(
        "devices", *isolating("mock", "plugin.mock.devices=x")
    )
    assert "did you mean 'devices'" in error_of(
        "devices", *isolating("mock", "plugin.mock.device=1")
    )
    assert "told to have none" in run("doctor", *isolating("mock", "plugin.mock.devices=0")).stdout
    alone = isolating("mock", f"host.plugin_path={MOCK}:{CPU}")
    assert "needs the remote plugin" in run("doctor", *alone).stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("statement", "words"),
    [("__builtin_abort()", "signal 6"), ("__builtin_exit(7)", "status 7"), ("for (;;)", "timeout")],
)
def test_a_plugin_that_crashes_on_loading(statement, words):
    build_altered(statement)
    path = f"host.plugin_path=bad.so:{CPU}:{REMOTE}"
    bad, good = run_json("doctor", *sets(path, "host.probe_timeout=2"))["plugins"][:2]
    assert words in bad["reason"] and "`disable = bad`" in bad["reason"]
    assert (bad["status"], good["status"]) == ("failed", "loaded")
    result, log = generate(*isolating("bad", path, "plugin.remote.timeout=2"))
    assert words in log and result["devices"] == ["cpu:0"]


def traffic(log):
    line = re.search(r"(\d+) bytes sent, (\d+) received, (\d+) round trips; .* had (\d+)", log)
    return [int(number) for number in line.groups()]


def test_a_token_costs_one_round_trip():
    options = [*isolating("cpu"), "--device", "cpu", "-v"]
    few, many = (traffic(generate(*options, tokens=count)[1]) for count in (10, 30))
    assert many[2] - few[2] == 20 and many[0] - few[0] < 20 * 1024


@pytest.mark.slow
def test_check_through_another_rank(ranks):
    """The worker's test sends every op over this protocol; only the transport differs here."""
    cases = ["--case", "tangle" if SANITIZED else "contract,tangle,tied_table,self_attention"]
    result = run("check", "--json", "--device", "rank1/cpu:0", *cases, through=ranks(2))
    assert_check_passes(result, 10 if SANITIZED else 100)


@pytest.mark.slow
def test_a_model_that_fits_no_rank_runs_on_three(ranks):
    capped = [*sets("device.cpu.memory=300 KiB", "plugin.cpu.pack=yes"), "-t", 1]
    assert "doesn't fit" in error_of("run", LLAMA, *GENERATE, *capped)
    result, _ = generate(*capped, "--logits", "there", through=ranks(3))
    assert result["devices"] == ["cpu:0", "rank1/cpu:0", "rank2/cpu:0"]
    generate(*sets("plugin.cpu.pack=yes"), "-t", 1, "--logits", "here")
    # A cut changes which nodes fuse, and so the last bits.
    here, there = (array("f", Path(name).read_bytes()) for name in ("here", "there"))
    assert math.dist(here, there) < 1e-5 * math.hypot(*here)


@pytest.mark.slow
def test_a_batch_across_ranks_gives_the_tokens_of_each_line_alone(ranks):
    prompts = [
        [*range(5, 5 + shared), last] for shared, last in [(40, 3), (20, 4), (2, 9), (40, 7)]
    ]
    Path("in.jsonl").write_text("".join(f"{json.dumps({'ids': ids})}\n" for ids in prompts))
    options = [*GENERATE[2:], "-n", 12, "-t", 1]
    split = ["--device", "cpu:0,rank1/cpu:0", *sets("placement.blk.1.*=rank1/cpu:0")]
    batch = ["--batch", "in.jsonl", "--parallel", 3]

    lines = run("run", LLAMA, *batch, *options, *split, through=ranks(2)).stdout.splitlines()
    results = [json.loads(line) for line in lines]
    assert results[-1]["devices"] == ["cpu:0", "rank1/cpu:0"]
    assert results[-1]["cached_tokens"] == 40
    for ids, result in zip(prompts, results, strict=True):
        alone = run_json("run", LLAMA, "--ids", ",".join(map(str, ids)), *options)
        assert result["ids"] == alone["ids"]


@pytest.mark.slow
def test_ranks_on_one_machine_share_its_cards_and_memory(ranks):
    path = f"host.plugin_path={MOCK}:{MPI}"
    devices = json.loads(run("devices", "--json", *sets(path), through=ranks(2)).stdout)["devices"]
    assert [d["name"] for d in devices if d["used_by_default"]] == ["mock:0"]
    assert devices[1]["name"] == "rank1/mock:0" and "the same card" in devices[1]["reason"]
    small = ["ids=zero", "memory=400 KiB", "shares_memory=1"]
    options = sets(path, *(f"plugin.mock.{setting}" for setting in small))
    assert (
        "doesn't fit" in run("plan", LLAMA, "-c", 32, *options, through=ranks(3), status=1).stderr
    )


@pytest.mark.slow
def test_a_second_start_sends_no_weights_and_the_cache_keeps_its_limit(ranks):
    def sent(*settings):
        result, log = generate("--device", "rank1", "-v", *sets(*settings), through=ranks(2))
        assert result["ids"] == expected
        return traffic(log)[0]

    expected = generate()[0]["ids"]
    first = sent()
    files = sorted(Path("cache/backplane/mpi/rank1").iterdir())
    cached = sum(file.stat().st_size for file in files)
    assert cached > 0.95 * LLAMA.stat().st_size and first - sent() >= cached
    whole = files[0].read_bytes()
    files[0].write_bytes(whole[::-1])
    sent()
    assert files[0].read_bytes() == whole
    sent("plugin.mpi.cache_size=100 KiB")
    assert 0 < sum(file.stat().st_size for file in files[0].parent.iterdir()) <= 100 * 1024


def slow_job(ranks, *settings):
    slow = sets(f"host.plugin_path={MOCK}:{MPI}", "plugin.mock.delay_us=20000", *settings)
    return start("run", LLAMA, *GENERATE, "-n", 60, "--device", "rank1", *slow, through=ranks(3))[0]


@pytest.mark.slow
def test_an_idle_rank_sleeps_and_a_dead_one_ends_the_job(ranks):
    job = slow_job(ranks)
    _, busy, idle = children(job)
    states = [(time.sleep(0.005), status_of(idle)[0])[1] for _ in range(40)]
    assert "S" in states, "a rank that spins is always runnable"
    os.kill(busy, signal.SIGKILL)
    log = job.communicate(timeout=60)[1].decode()
    assert job.returncode != 0 and re.search("when any rank dies|rank 1 is dead or hung", log)


@pytest.mark.slow
def test_a_hung_rank_ends_the_job(ranks):
    job = slow_job(ranks, "plugin.mpi.timeout=3")
    os.kill(children(job)[1], signal.SIGSTOP)
    log = job.communicate(timeout=60)[1].decode()
    assert job.returncode != 0 and "rank 1 is dead or hung, which ends the job" in log


@pytest.mark.slow
def test_ranks_without_the_plugin_say_so(ranks):
    without = ["devices", *sets(f"host.plugin_path={CPU}")]
    assert "need the mpi plugin" in run(*without, through=ranks(2), status=1).stderr
    assert run(*without, *sets("plugin.mpi.start=no"), through=ranks(2)).stdout.count("cpu:0") == 2
