"""`check` passes a plugin that is right, catches one that is wrong, and never passes in silence."""

import signal
import subprocess

import pytest
from helpers import MOCK, PROGRAM, environment, error_of, run, run_json


def with_mock(*settings):
    options = ["check", "--plugin", MOCK]
    for setting in settings:
        options += ["--set", f"plugin.mock.{setting}"]
    return options


@pytest.mark.parametrize("family", ["contract", "tied_table", "tangle"])
def test_the_honest_mock_passes(family):
    result = run_json(*with_mock("delay_us=20"), "--case", family)
    assert result["passed"] >= 10 and result["failed"] == 0


def test_a_spoiled_op_is_caught_and_can_be_rerun():
    spoiled = with_mock("spoil=18")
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
    assert words in run(*with_mock(f"fault={fault}"), "--case", cases, status=1).stdout


def counts_of(result):
    return result["passed"], result["failed"], result["declined"]


def test_declining_some_cases_is_no_failure():
    assert counts_of(run_json(*with_mock("decline=100"), "--case", "pad,concat")) == (8, 0, 6)


@pytest.mark.parametrize(("cases", "passed"), [("pad", 0), ("pad,contract/info", 1)])
def test_a_device_that_computed_nothing_fails(cases, passed):
    declining = [*with_mock("decline=100"), "--case", cases]
    assert counts_of(run_json(*declining, status=1)) == (passed, 0, 6)
    assert "mock:0 declined every case" in run(*declining, status=1).stderr


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--op", "pads"], "no op 'pads'"),
        (["--op", ""], "no op ''"),
        (["--case", "nothing"], "no case matches 'nothing'"),
        (["--case", ""], "no case matches ''"),
        (["--case", "pad/5,pad/6"], "no case matches 'pad/6'"),
        (["--case", "concat,contract", "--op", "pad"], "no case matches both"),
    ],
)
def test_choosing_no_case_fails(options, words):
    assert words in error_of("check", *options, status=2)


def test_cases_are_chosen_by_name_or_family_and_can_be_timed():
    cases = run_json("check", "--case", "pad/5,concat", "--time")["cases"]
    assert len(cases) == 9
    assert all(case["microseconds"] > 0 for case in cases)


def test_progress_goes_to_standard_error_unless_quiet():
    many = ["check", "--case", "binary,unary,window"]
    result = run(*many)
    total = int(result.stdout.split()[1].rstrip(","))
    assert f"cpu:0: 100 of {total} cases done\n" in result.stderr
    assert run(*many, "-q").stderr == ""


def test_ctrl_c_stops_it_within_a_case():
    """Each job of this device takes an hour."""
    command = [PROGRAM, *with_mock("delay_us=3600000000"), "--case", "pad"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=environment(), text=True, **pipes) as process:
        try:
            assert process.stderr.readline().startswith("checking mock:0")
            process.send_signal(signal.SIGINT)
            output, _ = process.communicate(timeout=60)
        finally:
            process.kill()
    assert (process.returncode, output) == (130, "")


def test_a_weight_type_selects_the_cases_that_have_it():
    def cases(items):
        return {case["case"] for case in run_json("check", "-v", "--case", items)["cases"]}

    both = cases("tied_table/5,tied_table/6")
    assert cases("tied_table/5,tied_table/6,^q5_k") == both - {"tied_table/6"}
    assert cases("tied_table/5,^q4_k,tied_table/6,^iq2_s") == {"tied_table/6"}
    assert "extra_token" in {name.split("/")[0] for name in cases("iq2_s")}
