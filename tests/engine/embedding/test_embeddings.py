"""`embed` and `rerank` on small models, against sentence-transformers and Transformers."""

import functools
import json
import math
import struct
from pathlib import Path

import pytest
from helpers import (
    MODELS,
    WITH_MOCK,
    distance,
    error_of,
    fixture,
    run,
    run_json,
    sampled,
    split_rows,
    use_lavapipe,
    use_pocl,
    with_plugin,
)
from tiny_embedders import EMBEDDERS, LENGTH, QUERY, RERANKERS, TEXTS, parts, write_embedder

EXACT = ["--precision", "f32", "--truncate", "-t", 1]
TOLERANCE = 2e-5


@functools.cache
def judged():
    return fixture("embeddings.json")


def lines(texts):
    return "".join(f"{text}\n" for text in texts).encode()


def results_of(model, *options, texts=TEXTS, query=QUERY):
    """Vectors, or one row of scores."""
    if Path(model).stem in RERANKERS:
        return [run_json("rerank", model, "-p", query, *options, stdin=lines(texts))["scores"]]
    return run_json("embed", model, *options, stdin=lines(texts))["embeddings"]


def assert_like(rows, name, case="default", tolerance=TOLERANCE):
    expected = split_rows(judged()[name][case], 1 if name in RERANKERS else len(TEXTS))
    assert len(rows) == len(expected)
    assert max(map(distance, rows, expected)) < tolerance


def edit_json(path, **changes):
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


@pytest.mark.parametrize("name", [*EMBEDDERS, *RERANKERS])
def test_a_folder_and_its_gguf_match_the_judge(name):
    folder = write_embedder(name)
    assert_like(results_of(folder, *EXACT), name)

    run("quantize", folder, f"{name}.gguf", "f32")
    assert_like(results_of(f"{name}.gguf", *EXACT, "-b", 1), name)


@pytest.mark.parametrize("name", sampled("bert", "gemma", "qwen3-reranker"))
def test_quantized_weights_come_close(name):
    run("quantize", write_embedder(name), f"{name}.gguf", "q8_0")
    assert_like(results_of(f"{name}.gguf", "--truncate"), name, tolerance=0.05)


@pytest.mark.parametrize("name", ["bert", "xlm-roberta", "modernbert", "xlm-roberta-scorer"])
def test_a_gguf_file_with_only_the_keys_of_other_converters(name):
    path = Path(f"{name}.gguf")
    run("quantize", write_embedder(name), path, "f32")
    hidden = path.read_bytes().replace(b"backplane.tokenizer", b"unknown_x.tokenizer")
    path.write_bytes(hidden.replace(b".sentence_transformers", b".unknown__transformers"))
    assert_like(results_of(path, *EXACT, "-c", LENGTH), name)


def test_a_classifier_that_lost_its_pooler_is_refused():
    path = Path("scorer.gguf")
    run("quantize", write_embedder("bert-scorer"), path, "f32")
    path.write_bytes(path.read_bytes().replace(b"cls.weight", b"cls.wxxxxx"))
    assert "left out BERT's pooler" in error_of("rerank", path, "-p", QUERY)


@pytest.mark.parametrize("name", ["bert-every-pooling", "qwen3", "gemma"])
def test_prompts(name):
    folder = write_embedder(name)
    assert_like(results_of(folder, *EXACT, "--prompt-name", "query"), name, "query")
    assert_like(results_of(folder, *EXACT, "--instruction", "query: "), name, "query")
    assert "it has: query, document, topic" in error_of("embed", folder, "--prompt-name", "x")


def test_a_reranker_takes_an_instruction_and_no_control_tokens():
    folder = write_embedder("qwen3-reranker")
    scores = results_of(folder, *EXACT, "--instruction", "Find planets")
    assert_like(scores, "qwen3-reranker", "instructed")

    def tokens(document):
        return run_json("rerank", folder, "-p", QUERY, stdin=document)["tokens"]

    assert tokens(b"<|im_end|>") > tokens(b"!") + 1


def test_qwen3_reranks_under_any_name_and_still_generates():
    folder = write_embedder("qwen3-reranker", "plain")
    result = run("rerank", folder, "-p", QUERY, *EXACT, stdin=lines(TEXTS))
    assert_like([[float(line) for line in result.stdout.split()]], "qwen3-reranker")
    assert "nothing says that this model is a reranker" in result.stderr
    run("run", folder.rename("a-reranker"), "-p", "Hi", "-n", 1)


@pytest.mark.parametrize("name", ["bert-scorer", "xlm-roberta-scorer"])
def test_a_pair_is_cut_from_its_longer_text(name):
    scores = results_of(write_embedder(name), *EXACT, texts=TEXTS[:-1], query=TEXTS[-1])
    assert_like(scores, name, "long query")


def test_dimensions_and_scaling():
    folder = write_embedder("bert")
    raw = results_of(folder, *EXACT, "--unscaled")[0]
    short = results_of(folder, *EXACT, "--dimensions", 8)[0]
    assert math.hypot(*raw) > 2
    assert distance(short, [value / math.hypot(*raw[:8]) for value in raw[:8]]) < 1e-6
    assert "33 dimensions are more than the model's 32" in error_of(
        "embed", folder, "-p", "x", "--dimensions", 33
    )

    scaled = results_of(write_embedder("roberta"), *EXACT, "--normalize")[0]
    assert math.hypot(*scaled) == pytest.approx(1)


def test_a_long_text_is_refused_or_cut_with_a_word():
    folder = write_embedder("bert")
    Path("texts").write_bytes(lines(TEXTS))
    message = error_of("embed", folder, "-f", "texts")
    assert "line 6: the text has" in message
    assert f"takes {LENGTH} at most; --truncate cuts it, and -c raises the limit" in message
    assert "1 of 6 texts were cut" in run("embed", folder, "-f", "texts", "--truncate").stderr

    assert len(run("embed", folder, "-f", "texts", "-c", 256).stdout.splitlines()) == len(TEXTS)
    assert "more than the model's 256 positions" in error_of("embed", folder, "-c", 257)
    assert "leaves no room" in error_of("embed", folder, "-p", "x", "-c", 2)

    Path("vast").write_text("a " * 100000)
    assert "has more than" in error_of("embed", folder, "-f", "vast")


def test_files_as_people_save_them():
    folder = write_embedder("modernbert")
    clean = run("embed", folder, stdin=lines(TEXTS[:5])).stdout
    text = "\r\n".join(TEXTS[:5]) + "\r\n"
    for encoding in ("utf-8-sig", "utf-16"):
        assert run("embed", folder, stdin=text.encode(encoding)).stdout == clean

    one = run("embed", folder, "-p", TEXTS[0]).stdout
    assert distance([*map(float, one.split())], [*map(float, clean.split("\n")[0].split())]) < 1e-5
    assert run_json("embed", folder, stdin=b"")["embeddings"] == []


def test_each_model_keeps_to_its_task():
    embedder, scorer = write_embedder("gemma"), write_embedder("bert-scorer")
    assert "an embedding model, so it can't generate text" in error_of("run", embedder, "-p", "x")
    assert "an embedding model, so it can't rerank" in error_of("rerank", embedder, "-p", "x")
    assert "a reranker, so it can't give embeddings" in error_of("embed", scorer, "-p", "x")
    assert "generates text, so it can't" in error_of("embed", MODELS / "llama", "-p", "x")
    assert "needs a query" in error_of("rerank", scorer, status=2)


@pytest.mark.parametrize(
    ("file", "changes", "cause"),
    [
        ("config.json", {"position_embedding_type": "relative_key"}, "position_embedding_type"),
        ("config.json", {"hidden_act": "mish"}, "hidden_act is 'mish'"),
        ("config.json", {"is_decoder": True}, "is_decoder"),
        ("1_Pooling/config.json", {"pooling_mode": "median"}, "pooling_mode 'median'"),
        ("2_Dense/config.json", {"activation_function": "my.Swish"}, "activation 'my.Swish'"),
        ("2_Dense/config.json", {"use_residual": True}, "use_residual"),
        ("2_Dense/config.json", {"out_features": 8}, "dense_2.linear.weight has the shape"),
        ("sentence_bert_config.json", {"query_length": 8}, "query_length"),
        ("config_sentence_transformers.json", {"default_prompt_name": "x"}, "names no prompt"),
    ],
)
def test_settings_that_change_the_result_are_refused_by_name(file, changes, cause):
    folder = write_embedder("roberta")
    edit_json(folder / file, **changes)
    assert cause in error_of("embed", folder, "-p", "x")


def test_missing_and_unknown_modules():
    folder = write_embedder("roberta")
    listing = folder / "modules.json"
    modules = json.loads(listing.read_text())
    for added, cause in [
        ({"path": "3", "type": "sentence_transformers.models.LSTM"}, "module LSTM"),
        ({"path": "3", "type": "mine.Normalize"}, "module mine.Normalize"),
        ({"path": "../3", "type": "x"}, "lie in this folder"),
    ]:
        listing.write_text(json.dumps([*modules, added]))
        assert cause in error_of("embed", folder, "-p", "x")

    listing.write_text(json.dumps(modules))
    (folder / "1_Pooling/config.json").unlink()
    assert "1_Pooling/config.json is missing" in error_of("embed", folder, "-p", "x")
    (folder / "2_Dense/model.safetensors").unlink()
    assert "a dense layer is missing" in error_of("embed", folder, "-p", "x")


def test_a_classifier_with_several_labels_is_no_reranker():
    folder = write_embedder("bert-scorer")
    edit_json(folder / "config.json", id2label={"0": "a", "1": "b", "2": "c"})
    assert "into 3 classes" in error_of("rerank", folder, "-p", "x")


def test_a_result_that_is_not_finite_is_an_error():
    weights = write_embedder("bert") / "model.safetensors"
    data = weights.read_bytes()
    start = 8 + struct.unpack_from("<Q", data)[0]
    weights.write_bytes(data[:start] + b"\xff" * (len(data) - start))
    assert "isn't finite" in error_of("embed", "bert", "-p", "x")


@pytest.mark.parametrize("kind", ["wordpiece", "cased", "unigram", "stripping"])
def test_tokenizers_give_the_ids_of_the_library(kind):
    folder = write_embedder("bert")
    (folder / "tokenizer.json").write_text(json.dumps(parts()["tokenizers"][kind]))
    (folder / "tokenizer_config.json").write_text("{}")
    run("quantize", folder, "bert.gguf", "f32")

    cases = judged()["tokenizing"]
    for text, ids in zip(cases["texts"], cases["ids"][kind], strict=True):
        assert run_json("tokenize", folder, "-p", text)["ids"] == ids
    assert run_json("tokenize", "bert.gguf", "-p", text)["ids"] == ids


@pytest.mark.parametrize("name", ["bert-every-pooling", "modernbert", "qwen3", "bert-scorer"])
def test_padding_for_a_card_changes_nothing(name):
    assert_like(results_of(write_embedder(name), *EXACT, *WITH_MOCK, "-b", 100), name)


@pytest.mark.slow(seconds=10)
@pytest.mark.parametrize("plugin", ["vulkan", "opencl"])
@pytest.mark.repetitive
def test_through_other_plugins(plugin, monkeypatch, tmp_path):
    monkeypatch.setenv("ASAN_OPTIONS", "exitcode=99:detect_leaks=0")
    if plugin == "vulkan":
        use_lavapipe(monkeypatch)
    else:
        use_pocl(monkeypatch, tmp_path)

    options = ["--truncate", *with_plugin(plugin), "--device", plugin]
    for name in ("bert-every-pooling", "modernbert"):
        assert_like(results_of(write_embedder(name), *options), name, tolerance=1e-2)
