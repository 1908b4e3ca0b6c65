"""Each family that sees against Transformers, from a folder and from GGUF."""

import json
from pathlib import Path

import pytest
from formats import Tensor
from helpers import MODELS, error_of, run_json, sampled, split_rows
from seeing import (
    EXACT,
    JUDGED,
    projector_tensors,
    weights_of,
    write_gguf,
    write_projector,
    write_sighted,
)
from sighted_families import QUESTION, RECIPES, REPLY_TOKENS, STRIDE, write_images

TOLERANCE = 1e-4
FILLER = Tensor("f32", (2,), bytes(8))


def question():
    return ["-p", QUESTION, *(word for name in write_images() for word in ("--image", name))]


def assert_matches_transformers(model, name, *options, tolerance=TOLERANCE):
    options = [*question(), "-n", REPLY_TOKENS, "--logits", "rows.bin", *EXACT, *options]
    result = run_json("run", model, *options)
    assert result["prompt_ids"] == JUDGED[name]["prompt_ids"]
    assert result["ids"] == JUDGED[name]["ids"]

    rows = split_rows(Path("rows.bin").read_bytes(), REPLY_TOKENS)
    for row, exact in zip(rows, split_rows(JUDGED[name]["logits"], REPLY_TOKENS), strict=True):
        assert list(row[::STRIDE]) == pytest.approx(list(exact), abs=tolerance)


@pytest.mark.parametrize("name", RECIPES)
def test_a_folder_matches_transformers(name):
    model = write_sighted(name)
    for batch in sampled(7, 512):
        assert_matches_transformers(model, name, "-b", batch)


@pytest.mark.parametrize("name", RECIPES)
def test_gguf_with_the_converters_projector_matches_transformers(name):
    write_projector(name)
    # A projector file doesn't keep Gemma 4's budget of tokens.
    budget = ["--image-tokens", 70] if name.startswith("gemma4") else []
    assert_matches_transformers(write_gguf(name), name, *budget)


def test_an_early_projector_has_two_names_swapped():
    swapped = {"ffn_up": "ffn_down", "ffn_down": "ffn_up"}
    tensors = {
        ".".join(swapped.get(word, word) for word in key.split(".")): tensor
        for key, tensor in projector_tensors("smolvlm").items()
    }
    write_projector("smolvlm", tensors=tensors)
    assert_matches_transformers(write_gguf("smolvlm"), "smolvlm")


def test_the_right_projector_is_found_among_others():
    model = write_gguf("smolvlm", "seer-f32.gguf")
    assert "no image encoder (an mmproj file)" in error_of("run", model, *question())

    blind = projector_tensors("smolvlm") | {"mm.model.fc.weight": FILLER}
    write_projector("gemma3", "mmproj-seer-f32.gguf")
    write_projector("smolvlm", "mmproj-a.gguf", blind, {"general.name": "A"})
    write_projector("smolvlm", "mmproj-b.gguf", blind, {"general.name": "B"})
    assert "mmproj-a.gguf and ./mmproj-b.gguf could be" in error_of("run", model, *question())

    write_projector("smolvlm", "mmproj-Seer.gguf")
    assert_matches_transformers(model, "smolvlm")
    assert_matches_transformers(model, "smolvlm", "--mmproj", Path("mmproj-Seer.gguf").rename("e"))
    assert "would overwrite" in error_of(
        "run", model, *question(), "--mmproj", "e", "--logits", "e"
    )


def test_a_projector_for_another_model_is_refused():
    model = write_gguf("smolvlm")
    cases = {
        write_projector("gemma3", "a"): "the type 'gemma3', which isn't supported for 'llama'",
        write_projector("smolvlm", "b", keys={"clip.vision.projection_dim": 64}): "another model",
        model: "isn't an image encoder",
    }
    for path, cause in cases.items():
        assert cause in error_of("run", model, "-p", "a", "--mmproj", path)
    assert "not with a folder" in error_of("run", "m", "-p", "a", "--mmproj", "a")


def test_a_broken_encoder_troubles_only_images():
    tensors = weights_of("smolvlm")
    norm = "model.vision_model.post_layernorm.weight"
    cases = {
        "lacks the tensor post_layernorm": {k: v for k, v in tensors.items() if k != norm},
        "doesn't have the shape [1, 32]": tensors | {norm: FILLER},
        "nothing uses the tensor": tensors | {"model.connector.more.weight": FILLER},
    }
    for cause, changed in cases.items():
        model = write_sighted("smolvlm", tensors=changed)
        assert cause in error_of("run", model, *question())
        assert len(run_json("run", model, "--chat", "-p", "a", "-n", 1)["ids"]) == 1


@pytest.mark.parametrize("setting", [{"do_pan_and_scan": True}, {"resample": 0}, {"do_resize": 0}])
def test_a_setting_that_would_change_the_result_is_refused(setting):
    model = write_sighted("gemma3")
    settings = {"image_processor": RECIPES["gemma3"]["processor"] | setting}
    (model / "processor_config.json").write_text(json.dumps(settings))
    assert next(iter(setting)) in error_of("run", model, *question())


def test_text_alone_loads_no_encoder():
    model = write_sighted("qwen3vl")
    sizes = [run_json("plan", model)["devices"][0]["weight_bytes"]]
    encoder = sum(len(v.data) for k, v in weights_of("qwen3vl").items() if "visual" in k)
    assert sizes[0] < encoder


def test_a_model_that_cannot_see_says_so():
    template = Path("t.jinja")
    template.write_text("{{ messages }}")
    options = [*question(), "--chat-template-file", template]
    assert "takes only text" in error_of("run", MODELS / "llama-f16.gguf", *options)
