"""The layers for multi-token prediction that Qwen, GLM and DeepSeek ship."""

import json
import random
import zlib
from array import array

import pytest
from formats import Tensor, floats, random_tensor, write_folder
from helpers import BUILD, CPU, MOCK, WITH_MOCK, fixture, run, run_json, sampled
from predictors import NAMES, WIDTH, with_predictor
from recent_families import PROMPT
from recent_files import JUDGED, read_f32_tensors

PREDICTED = fixture("predictors.json")
OPTIONS = ["--precision", "f32", "--ignore-eos", "-c", 128]


def parts_of(name):
    return with_predictor(name, JUDGED[name]["tensors"])


def assert_guesses_are_those_of_transformers(model, name, device="cpu"):
    settings = [f"host.plugin_path={MOCK}:{CPU}", f"host.devices={device}"]
    ids = ",".join(map(str, PROMPT))
    printed = run(model, ids, *settings, program=BUILD / "tests/.libs/predict").stdout

    rows = [[int(word) for word in line.split()] for line in printed.splitlines()]
    assert len(rows) == 30
    assert [row[1:] for row in rows] == [PREDICTED[name]["guesses"][row[0] - 1] for row in rows]


@pytest.mark.parametrize("device", sampled("mock", "cpu"))
@pytest.mark.parametrize("name", NAMES)
def test_guesses_match_transformers(name, device):
    assert_guesses_are_those_of_transformers(write_folder("m", *parts_of(name)), name, device)


@pytest.mark.parametrize("name", ["qwen35", "qwen35moe", "glm4moe", "glm4-flash"])
def test_quantize_keeps_it_as_llama_cpps_converter_does(name):
    run("quantize", write_folder("m", *parts_of(name)), "m.gguf", "f32")
    assert_guesses_are_those_of_transformers("m.gguf", name)

    keys, ours = run_json("inspect", "m.gguf")["metadata"], read_f32_tensors("m.gguf")
    for key, value in PREDICTED[name]["keys"].items():
        if key.endswith(("block_count", "nextn_predict_layers")):
            assert keys[key] == str(value)

    theirs = PREDICTED[name]["tensors"]
    assert "blk.3.nextn.eh_proj.weight" in theirs
    for key in theirs.keys() - {"blk.3.ffn_gate_up_exps.weight"}:
        assert zlib.crc32(ours[key]) == theirs[key][1], key


def test_streams_with_one_input_matrix_as_gguf_has_it():
    config, tokenizer, tensors = parts_of("qwen4exp")
    halves = [tensors.pop(f"mtp.fc_{part}.weight").data for part in ("embedding", "hidden")]
    rows = [half[2 * WIDTH * row :][: 2 * WIDTH] for row in range(WIDTH) for half in halves]
    tensors["mtp.fc.weight"] = Tensor("bf16", (WIDTH, 2 * WIDTH), b"".join(rows))
    folder = write_folder("m", config, tokenizer, tensors)
    assert_guesses_are_those_of_transformers(folder, "qwen4exp")


def apt_parts(name):
    """The next token follows mostly from the last, in the model and in its predictor alike."""
    config, tokenizer, tensors = parts_of(name)
    shape = tensors["model.embed_tokens.weight"].shape
    tensors["model.embed_tokens.weight"] = random_tensor(random.Random(1), "bf16", shape, 10)

    start, norm = ("mtp.", "norm") if "qwen" in name else ("model.layers.3.", "shared_head.norm")
    tensors[f"{start}{norm}.weight"] = tensors["model.norm.weight"]
    for key, tensor in tensors.items():
        if key.endswith(("enorm.weight", "norm_embedding.weight")):
            tensors[key] = Tensor("f32", tensor.shape, floats("f32", [1] * WIDTH))
        if key.endswith(("eh_proj.weight", "mtp.fc.weight")):
            passing = array("f", [10 * (i == o) for o in range(WIDTH) for i in range(2 * WIDTH)])
            tensors[key] = Tensor("f32", tensor.shape, passing.tobytes())
    return config, tokenizer, tensors


def generate(model, *options):
    return run_json("run", model, "--ids", "5,6,7,8", "-n", 100, *OPTIONS, *options)


@pytest.mark.parametrize("name", ["qwen35", "glm4-flash"])
@pytest.mark.parametrize("sampling", sampled(["--temp", 0.05, "--seed", 1], ["--temp", 0]))
def test_it_changes_no_token(name, sampling):
    options = [write_folder("m", *apt_parts(name)), *sampling, *WITH_MOCK, "--device", "mock"]
    guessed, looked_up = generate(*options), generate(*options, "--draft", "lookup")
    assert guessed["ids"] == looked_up["ids"] == generate(*options, "--draft", "none")["ids"]
    assert guessed["drafted"] > guessed["accepted"] > looked_up["accepted"]


@pytest.mark.parametrize("name", ["qwen35moe", "glm4moe"])
def test_a_batch_that_shares_a_prefix_and_runs_out_of_pages(name):
    lines = [{"ids": PROMPT + [i] * (1 + i), "max_tokens": 20 + 5 * i} for i in range(6)]
    text = "\n".join(map(json.dumps, lines)).encode()
    options = [*OPTIONS, *WITH_MOCK, "--device", "mock", "--parallel", 3, "--temp", 0, "-b", 48]
    folder = write_folder("m", *apt_parts(name))

    def results(draft):
        printed = run("run", folder, "--batch", "-", *options, "--draft", draft, stdin=text).stdout
        return [json.loads(line) for line in printed.splitlines()]

    guessed, looked_up = results("auto"), results("lookup")
    assert [each["ids"] for each in guessed] == [each["ids"] for each in results("none")]
    assert sum(each["accepted"] for each in guessed) > 10 + sum(e["accepted"] for e in looked_up)


def test_one_that_is_mostly_wrong_is_seldom_asked():
    wandering = ["--temp", 100, "--top-k", 0, "--min-p", 0, "--seed", 1]
    assert 0 < generate(write_folder("m", *parts_of("glm4moe")), *wandering)["drafted"] <= 10


def test_a_damaged_one_is_done_without():
    config, tokenizer, tensors = apt_parts("qwen35")
    plain = generate(
        write_folder("m", config, tokenizer, tensors), "--temp", 0, "--draft", "lookup"
    )

    del tensors["mtp.layers.0.mlp.up_proj.weight"]
    result = generate(write_folder("m", config, tokenizer, tensors), "--temp", 0)
    assert (result["ids"], result["drafted"]) == (plain["ids"], plain["drafted"])

    run("quantize", "m", "m.gguf", "f32")
    assert not [key for key in read_f32_tensors("m.gguf") if key.startswith("blk.3.")]


def test_it_gives_way_where_the_card_has_no_room_for_it():
    options = [write_folder("m", *apt_parts("qwen35")), "--temp", 0, *WITH_MOCK]

    def on_card_of(kib, *draft):
        return generate(*options, "--set", f"device.mock.memory={kib} KiB", *draft)

    least = next(
        kib
        for kib in range(100, 4000, 50)
        if on_card_of(kib, "--draft", "lookup")["devices"] == ["mock:0"]
    )
    tight, roomy = on_card_of(least), on_card_of(2 * least)
    assert tight["devices"] == roomy["devices"] == ["mock:0"]
    assert tight["drafted"] == on_card_of(least, "--draft", "lookup")["drafted"] != roomy["drafted"]
