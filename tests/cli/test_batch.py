"""run --batch"""

import json
import os
import random
import signal
from pathlib import Path

import pytest
from helpers import MODELS, error_of, run, run_json
from scripted import BRACKETS, MODEL, prompt_of, read_until, results_of, started, write_model

QWEN = MODELS / "qwen3"


def spelled(lines):
    return "".join(f"{line if isinstance(line, str) else json.dumps(line)}\n" for line in lines)


def batch(model, lines, *options, status=0):
    Path("in.jsonl").write_text(spelled(lines))
    result = run("run", model, "--batch", "in.jsonl", *options, status=status)
    return results_of(result.stdout), result.stderr


def test_each_line_gives_what_it_gives_alone():
    Path("t").write_text(BRACKETS)
    common = ["--precision", "f32", "-n", 9, "--seed", 3, "--ignore-eos"]
    template = ["--chat-template-file", "t"]
    cases = [
        ({"prompt": "the cache " * 20}, ["-p", "the cache " * 20]),
        ({"ids": [5, 6, 7], "max_tokens": 2}, ["--ids", "5,6,7", "-n", 2]),
        ({"messages": [{"role": "user", "content": "a"}]}, ["--chat", "-p", "a", *template]),
        ({"prompt": "a", "seed": 8, "top_k": 3}, ["-p", "a", "--seed", 8, "--top-k", 3]),
        ({"prompt": "a", "max_tokens": 0}, ["-p", "a", "-n", 0]),
        (
            {"prompt": "a", "temperature": 0, "presence_penalty": -9},
            ["-p", "a", "--temp", 0, "--presence-penalty", -9],
        ),
    ]
    lines = [line for line, _ in cases]
    results, _ = batch(QWEN, lines, "--parallel", 3, "--batch", 16, *common, *template)

    for result, (_, options) in zip(results, cases, strict=True):
        alone = run_json("run", QWEN, *common, *options)
        assert result.keys() == alone.keys()
        for key in ("prompt_ids", "ids", "text", "stop", "seed", "devices"):
            assert result[key] == alone[key]
    assert [len(result["ids"]) for result in results] == [9, 2, 9, 9, 0, 9]


def test_a_bad_line_gets_an_error_and_the_rest_go_on():
    write_model("Yes", keys={"tokenizer.chat_template": "{{ raise_exception('no way') }}"})
    bad = [
        ('{"prompt": ', "JSON"),
        ("[1]", "JSON object"),
        ({"promt": "a"}, "exactly one of"),
        ({"prompt": "a", "ids": [1]}, "exactly one of"),
        ({"prompt": 7}, "must be a text"),
        ({"ids": []}, "at least one"),
        ({"ids": [1, 2**32 + 1]}, "item 2"),
        ({"ids": [1.5]}, "whole numbers"),
        ({"prompt": "a" * 99}, "don't fit"),
        ({"prompt": "a", "top_p": 2}, "top_p"),
        ({"prompt": "a", "seed": "1"}, "seed"),
        ({"prompt": "a", "stop": ["x", ""]}, "stop"),
        ({"messages": "a"}, "list"),
        ({"messages": [{"role": "user", "content": "a"}]}, "no way"),
    ]
    good = {"prompt": "a", "id": {"n": 1}, "stop": "es", "temprature": 0}
    results, notes = batch(MODEL, [good, " ", *(line for line, _ in bad), good], "-c", 32)

    for number, (result, (_, cause)) in enumerate(zip(results[1:-1], bad, strict=True), 3):
        assert cause in result["error"] and result["line"] == number
    for result in (results[0], results[-1]):
        assert (result["text"], result["id"]) == ("Y", {"n": 1})
    assert notes.count('"temprature"') == 1 and f"{len(bad)} of the lines" in notes


def test_a_model_without_a_template_refuses_only_conversations():
    results, _ = batch(QWEN, [{"messages": [{"role": "user", "content": "a"}]}, {"prompt": "a"}])
    assert "no chat template" in results[0]["error"] and results[1]["ids"]


def test_chat_and_system_apply_to_every_line():
    write_model("Yes", keys={"tokenizer.chat_template": "{{ mood }}" + BRACKETS})
    own = [{"role": "system", "content": "O"}, {"role": "user", "content": "c"}]
    lines = [{"prompt": "a"}, {"messages": own[1:], "mood": "M"}, {"messages": own}]
    results, notes = batch(MODEL, lines, "--chat", "--system", "S")
    assert list(map(prompt_of, results)) == ["[S][a]", "M[S][c]", "[O][c]"]
    assert "warning" not in notes


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_people_save_them(encoding):
    write_model("Yes")
    data = '{"prompt": "é"}\r\n\r\n{"prompt": "b"}'.encode(encoding)
    Path("in.jsonl").write_bytes(data)
    for source in ("in.jsonl", "-"):
        output = run("run", MODEL, "--batch", source, stdin=data).stdout
        assert list(map(prompt_of, results_of(output))) == ["é", "b"]


@pytest.mark.slow
def test_a_seed_repeats_a_batch_of_several_groups():
    rng = random.Random(1)
    lines = [
        {"id": i, "ids": [7] * 70 * (i > 1040) + [i % 99], "max_tokens": rng.randint(1, 3)}
        for i in range(1100)
    ]
    options = ["--seed", 1, "--logprobs", 0, "-t", 1]
    first, second = (batch(MODELS / "llama-f16.gguf", lines, *options)[0] for _ in range(2))
    assert [result["id"] for result in first] == list(range(1100))
    assert [result["logprobs"] for result in first] == [result["logprobs"] for result in second]
    assert first[-1]["cached_tokens"] >= 64


def test_without_a_seed_equal_lines_differ():
    results, _ = batch(QWEN, [{"prompt": "a"}] * 4, "-n", 1)
    assert len({result["seed"] for result in results}) == 4


def test_a_writer_gets_its_results_and_ctrl_c_leaves_whole_lines():
    lines = [{"prompt": "a", "max_tokens": 1}, *[{"prompt": "b"}] * 500]
    options = ["--batch", "-", "-n", -1, "-c", 20000, "--ignore-eos", "--parallel", 2]
    with started("run", QWEN, *options) as process:
        process.stdin.write(spelled(lines).encode())
        assert len(json.loads(read_until(process.stdout.fileno(), b"\n"))["ids"]) == 1
        os.kill(process.pid, signal.SIGINT)
        assert process.wait() == 130 and process.stdout.read() == b""


def test_wrong_usage_of_a_batch():
    assert "missing.jsonl" in error_of("run", QWEN, "--batch", "missing.jsonl")
    assert "needs --batch" in error_of("run", QWEN, "-p", "a", "--parallel", 2, status=2)
    assert "own file" in error_of("run", QWEN, "--batch", "-", "-p", "a", status=2)
    assert batch(QWEN, [])[0] == []
    assert "overwrite" in error_of("run", QWEN, "--batch", "in.jsonl", "--trace", "in.jsonl")
