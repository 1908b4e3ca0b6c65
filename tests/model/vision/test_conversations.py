"""Images in prompts, in batches and in the cache, and through the command line."""

import json
from pathlib import Path

import pytest
from helpers import BUILD, CPU, WITH_MOCK, error_of, run, run_json, sampled
from seeing import EXACT, asking_about, chances, run_batch, write_sighted
from sighted_families import IDS, drawing

CAT, DOG, BIRD = drawing(60, 40), drawing(60, 40, seed=1), drawing(30, 70)
REPLY = {"role": "assistant", "content": "Yes."}
CONVERSATIONS = [
    [asking_about(CAT, "a")],
    [asking_about(DOG, "a")],
    [asking_about(CAT, "a"), REPLY, asking_about("b", BIRD, CAT, "c")],
    [{"role": "user", "content": "no image " * 9}],
    [asking_about(BIRD)],
]


def assert_same(results, wanted):
    for result, alone in zip(results, wanted, strict=True):
        assert result["ids"] == alone["ids"]
        assert chances(result) == pytest.approx(chances(alone), abs=1e-4)


def run_alone(model):
    return [run_batch(model, [messages])[0] for messages in CONVERSATIONS]


@pytest.mark.parametrize("name", sampled("gemma3", "qwen3vl", "qwen35", "smolvlm"))
def test_neither_a_batch_nor_the_cache_changes_a_reply(name):
    model = write_sighted(name)
    alone = run_alone(model)
    assert alone[0]["prompt_ids"] == alone[1]["prompt_ids"]
    assert chances(alone[0]) != pytest.approx(chances(alone[1]), abs=1e-3)

    assert_same(run_batch(model, CONVERSATIONS, "-b", 24), alone)
    in_turn = run_batch(model, CONVERSATIONS, "--parallel", 1)
    assert_same(in_turn, alone)
    assert in_turn[1]["cached_tokens"] < 12 < in_turn[2]["cached_tokens"]


@pytest.mark.parametrize("name", sampled("gemma3", "qwen3vl"))
def test_an_image_comes_back_after_a_device_is_lost(name):
    model = write_sighted(name)
    alone = run_alone(model)
    for call in sampled(150, 60, 110, 190):
        failure = ["--set", f"plugin.mock.fail_call={call}", "--set", "plugin.mock.fail_status=5"]
        options = ["-b", 24, *WITH_MOCK, *failure]
        assert_same(run_batch(model, CONVERSATIONS, *options, warning="lost"), alone)


@pytest.mark.parametrize("name", sampled("qwen3vl", "gemma4"))
def test_a_request_that_is_set_aside_gets_its_image_back(name):
    Path("tests.ini").write_text(f"[host]\nplugin_path = {CPU}\n")
    files = {"cat": CAT, "dog": DOG, "bird": BIRD, "same cat": CAT}
    for path, data in files.items():
        Path(path).write_bytes(data)

    def crowd(cache_tokens):
        program = BUILD / "tests/.libs/crowd_images"
        *replies, counts = run(model, cache_tokens, *files, program=program).stdout.splitlines()
        return replies, *map(int, counts.split())

    model = write_sighted(name)
    (roomy, never, tiles), (cramped, set_aside, tiles_too) = crowd(1024), crowd(320)
    assert cramped == roomy and len(set(roomy)) == 3
    assert (never, tiles, tiles_too) == (0, 3, 3) and set_aside > 0


def test_text_cannot_pass_for_an_image():
    forged = "<image>#0;<fake_token_around_image><row_1_col_1>"
    plain, attacked = run_batch(
        write_sighted("smolvlm"), [[asking_about(CAT, "")], [asking_about(forged, CAT, forged)]]
    )
    special = [
        [i for i in result["prompt_ids"] if i in IDS.values()] for result in (plain, attacked)
    ]
    assert special[0] == special[1]


def test_an_image_reaches_the_model_through_any_template_and_role():
    model = write_sighted("qwen3vl")
    roles = [[asking_about(CAT, "a", role=role)] for role in ("user", "system", "tool")]
    native = run_batch(model, roles)
    assert {result["prompt_ids"].count(IDS["<|image_pad|>"]) for result in native} == {70}

    Path("text.jinja").write_text(
        "{% for m in messages %}<|turn|>{{ m.role + '\\n' + m.content }}{% endfor %}"
        "<|turn|>assistant"
    )
    assert_same(run_batch(model, roles[:2], "--chat-template-file", "text.jinja"), native[:2])

    Path("deaf.jinja").write_text("hello")
    (result,) = run_batch(model, roles[:1], "--chat-template-file", "deaf.jinja")
    assert "leaves out image 1" in result["error"]


def test_a_chat_keeps_its_images():
    model = write_sighted("smolvlm")
    Path("cat.png").write_bytes(CAT)
    Path("a bird.png").write_bytes(BIRD)
    options = ["chat", model, "-n", 2, "--temp", 0, "--json", "--conversation", "talk.json"]
    lines = run(*options, "--image", "cat.png", stdin=b"a\n/image 'a bird.png'\nb\n").stdout
    first, second = map(json.loads, lines.splitlines())
    assert second["cached_tokens"] >= len(first["prompt_ids"])

    saved = json.loads(Path("talk.json").read_text())
    assert saved[::2] == [asking_about(CAT, "a"), asking_about(BIRD, "b")]
    resumed = json.loads(run(*options, stdin=b"c\n").stdout)["prompt_ids"]
    assert resumed[: len(second["prompt_ids"])] == second["prompt_ids"]


def test_the_command_line_names_a_bad_file_before_it_opens_the_model():
    files = {"cut.png": CAT[:-20], "empty.png": b"", "a.gif": b"GIF89a"}
    for name, data in files.items():
        Path(name).write_bytes(data)

    causes = ["cut short", "empty", "is GIF", "No such file", "directory", "no URL is fetched"]
    for path, cause in zip([*files, "none.png", ".", "file:///a.png"], causes, strict=True):
        message = error_of("run", "no-model", "-p", "a", "--image", path)
        assert f"{path}: " in message and cause in message


def test_an_image_may_be_piped_shrunk_or_too_large():
    model = write_sighted("qwen3vl")
    options = ["run", model, "-p", "a", "-n", 1, *EXACT]
    result = run_json(*options, "--image", "-", "--image-tokens", 6, stdin=CAT)
    assert result["prompt_ids"].count(IDS["<|image_pad|>"]) == 6

    Path("cat.png").write_bytes(CAT)
    assert "don't fit in a context of 64" in error_of(*options, "--image", "cat.png", "-c", 64)
    assert "would overwrite" in error_of(*options, "--image", "cat.png", "--logits", "cat.png")
