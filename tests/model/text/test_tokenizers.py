"""Token ids against the tokenizers and sentencepiece packages, and against Transformers."""

import json
import shutil
from pathlib import Path

import pytest
import random_tokenizers
from formats import gguf_bytes, write_folder
from helpers import MODELS, SOURCE, error_of, fixture, run, run_json, sampled
from pre_tokenizers import NAMES, SPLIT_TEXT, ids_digest, revealing_vocabulary
from tiny_models import gguf_vocabulary, tokenizer_json

CASES = fixture("tokenizers.json")
RANDOM = fixture("random_tokenizers.json")
PUBLIC = sorted((SOURCE.parent / "shared/data/vocab").glob("*.gguf"))


def ids_of(model, text, *options):
    return run_json(
        "tokenize", model, *options, stdin=text if isinstance(text, bytes) else text.encode()
    )["ids"]


def gguf_with(keys):
    Path("v.gguf").write_bytes(gguf_bytes(keys, {}))
    return "v.gguf"


@pytest.mark.parametrize("name", CASES["variants"])
def test_tokenizer_json(name):
    folder = write_folder("m", {}, tokenizer_json(name), {})
    assert [ids_of(folder, text) for text in CASES["texts"]] == CASES["variants"][name]["ids"]


@pytest.mark.parametrize(
    "name", ["gpt-2", "mpt", "smollm", "falcon", "llama-bpe", "qwen2", "tekken", "llama"]
)
def test_gguf(name):
    wanted = (CASES["sentencepiece"] if name == "llama" else CASES["variants"][name])["ids"]
    model = gguf_with(gguf_vocabulary(name))
    assert [ids_of(model, text) for text in CASES["texts"][: len(wanted)]] == wanted


def public_cases(model):
    texts = Path(f"{model}.inp").read_bytes().split(b"\n__ggml_vocab_test__\n")[:-1]
    lines = Path(f"{model}.out").read_text().splitlines()
    return texts, [[int(word) for word in line.split()] for line in lines]


@pytest.mark.parametrize("source", [*RANDOM["plain"], *PUBLIC], ids=lambda name: Path(name).name)
def test_odd_texts(source):
    """With our own vocabularies, and with public ones where those lie beside the source."""
    if source in PUBLIC:
        model, (texts, wanted) = source, public_cases(source)
    else:
        model = gguf_with(gguf_vocabulary(source))
        texts, wanted = random_tokenizers.plain_texts(), RANDOM["plain"][source]
    assert [ids_of(model, text, "--no-bos") for text in texts] == wanted


def assert_matches_transformers(model, seed):
    Path("m.json").write_text(json.dumps([{"role": "user", "content": "a"}]))
    assert {
        "ids": [ids_of(model, text) for text in random_tokenizers.texts(seed)],
        "prompt": run("chat", model, "--messages", "m.json", "--render").stdout,
    } == RANDOM["folders"][seed]


@pytest.mark.parametrize("seed", random_tokenizers.SEEDS)
def test_random_folder_and_the_gguf_from_it(seed):
    shutil.copytree(MODELS / "llama", "m")
    random_tokenizers.write_files(seed, "m")
    assert_matches_transformers("m", seed)

    result = run("quantize", "m", "m.gguf", "f16", status=0 if seed % 3 == 0 else (0, 1))
    if result.returncode == 0:
        assert_matches_transformers("m.gguf", seed)
    else:
        assert "GGUF has no name for the steps" in result.stderr


@pytest.mark.parametrize("name", NAMES)
def test_each_name_of_a_pre_tokenizer(name):
    ids = ids_of(gguf_with(revealing_vocabulary(name)), SPLIT_TEXT, "--no-bos")
    assert ids_digest(ids) == RANDOM["names"][name]


@pytest.mark.parametrize(
    ("stated", "control_tokens", "used", "words"),
    [
        ("", ["<|begin_of_text|>", "<|start_header_id|>"], "llama-bpe", "of this family"),
        ("default", ["<|im_start|>", "<|object_ref_start|>"], "qwen2", "of this family"),
        ("", [], "gpt-2", "is a guess"),
        ("default", [], "default", "is a guess"),
    ],
)
def test_a_missing_name_is_inferred_aloud(stated, control_tokens, used, words):
    keys = revealing_vocabulary(stated)
    keys["tokenizer.ggml.tokens"] = keys["tokenizer.ggml.tokens"] + control_tokens
    keys["tokenizer.ggml.token_type"] += [3] * len(control_tokens)
    model = gguf_with({key: value for key, value in keys.items() if value != ""})
    command = ["tokenize", model, "-p", SPLIT_TEXT, "--no-bos", "--json"]

    result = run(*command)
    assert ids_digest(json.loads(result.stdout)["ids"]) == RANDOM["names"][used]
    assert f"'{used}'" in result.stderr and words in result.stderr

    result = run(*command, "--pre-tokenizer", "tekken")
    assert ids_digest(json.loads(result.stdout)["ids"]) == RANDOM["names"]["tekken"]
    assert result.stderr == ""


def test_the_keys_of_earlier_files_keep_their_meaning():
    """Before they held the rules, files from `quantize` had only these four keys of ours."""
    wanted = CASES["variants"]["metaspace"]["ids"]
    model = tokenizer_json("metaspace")["model"]
    tokens = sorted(model["vocab"], key=model["vocab"].get)
    ranks = {"".join(pair): rank for rank, pair in reversed(list(enumerate(model["merges"])))}
    keys = {
        **gguf_vocabulary("llama"),
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.scores": [-float(ranks.get(token, 1e9)) for token in tokens],
        "backplane.tokenizer.space_prefix_rule": 3,
        "backplane.tokenizer.end_ids": [2],
    }
    assert [ids_of(gguf_with(keys), text) for text in CASES["texts"]] == wanted

    keys["backplane.tokenizer.strip_left_ids"] = [2]
    keys["backplane.tokenizer.strip_right_ids"] = [1]
    stripping = gguf_with(keys)
    assert ids_of(stripping, "a  </s>b<s> \nthe") == ids_of(stripping, "a</s>b<s>the")
    assert ids_of(stripping, "a</s> b") != ids_of(stripping, "a</s>b")


def test_gguf_keys_for_eos_and_nfc():
    keys = gguf_vocabulary("gpt-2")
    composed = ids_of(gguf_with(keys), "caf\u00e9")
    keys.update({"tokenizer.ggml.add_eos_token": True, "tokenizer.ggml.normalizer.nfc": True})
    assert ids_of(gguf_with(keys), "cafe\u0301") == [*composed, 1]


def test_marks_out_of_order_take_linear_time():
    """Sorting them by swaps would take minutes."""
    folder = write_folder("m", {}, tokenizer_json("mpt"), {})
    in_order = "\u0316" * 100_000 + "\u0301" * 100_000
    assert ids_of(folder, "\u0301\u0316" * 100_000) == ids_of(folder, in_order)


@pytest.mark.parametrize("name", ["tiny_aya", "tekken-num3", "afmoe", "superbpe"])
def test_digits_group_from_the_right_in_linear_time(name):
    model = gguf_with(revealing_vocabulary(name))
    assert ids_of(model, "1" + "234" * 60_000, "--no-bos") == [
        *ids_of(model, "1", "--no-bos"),
        *ids_of(model, "234", "--no-bos") * 60_000,
    ]


def test_bos_appears_once_and_control_tokens_can_be_plain_text():
    model = MODELS / "llama-f16.gguf"
    assert ids_of(model, "<s>the") == ids_of(model, "the") == [1, *ids_of(model, "the", "--no-bos")]
    assert ids_of(model, "\ufeffthe") == ids_of(model, "the")
    assert 2 in ids_of(model, "a</s>") and 2 not in ids_of(model, "a</s>", "--no-special")


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["llama", *sampled("tekken", "gpt-2", "starcoder", "falcon", "qwen2")]
)
def test_a_megabyte_of_one_character(name):
    """Quadratic work would take hours."""
    model = gguf_with(gguf_vocabulary(name))
    for piece in (b" ", b"a", b"A", b"7", b"<", b"\n", b"\x80", b"\0", "\u0301".encode()):
        ids = run("tokenize", model, stdin=piece * (1_000_000 // len(piece))).stdout
        assert 1000 < ids.count(",") <= 1_000_002


def test_unknown_tokenizers_are_refused_by_name():
    keys = gguf_vocabulary("gpt-2")
    assert "'klingon'" in error_of(
        "tokenize", gguf_with({**keys, "tokenizer.ggml.pre": "klingon"}), "-p", "a"
    )
    assert "'rwkv'" in error_of(
        "tokenize", gguf_with({**keys, "tokenizer.ggml.model": "rwkv"}), "-p", "a"
    )
    for stage, kind in {
        "normalizer": "Nmt",
        "pre_tokenizer": "Whitespace",
        "model": "WordLevel",
    }.items():
        folder = write_folder("m", {}, {**tokenizer_json("gpt-2"), stage: {"type": kind}}, {})
        assert f"'{kind}'" in error_of("tokenize", folder, "-p", "a")


def split_by(pattern):
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated"}


@pytest.mark.parametrize(
    ("stage", "change", "named"),
    [
        ("model", {"dropout": 0.1}, "dropout"),
        ("model", {"end_of_word_suffix": "</w>"}, "end_of_word_suffix"),
        ("pre_tokenizer", split_by("[a-z&&[^e]]"), "&&"),
        ("pre_tokenizer", split_by("a{2,4}+"), "{2,4}+"),
        ("pre_tokenizer", {"type": "Metaspace", "replacement": "_"}, "'_'"),
        ("post_processor", {"type": "Shuffle"}, "Shuffle"),
        ("post_processor", {"single": []}, "TemplateProcessing"),
    ],
)
def test_what_would_change_ids_is_refused_by_name(stage, change, named):
    tokenizer = tokenizer_json("llama-bpe")
    tokenizer[stage] = {**tokenizer[stage], **change}
    assert named in error_of("tokenize", write_folder("m", {}, tokenizer, {}), "-p", "a")


@pytest.mark.parametrize(
    ("text", "wanted"), [("\ufb01f", "▁f▁if"), ("f\ufb01", "▁ffi"), ("fi", "▁fi")], ids=ascii
)
def test_each_letter_of_a_leading_ligature_starts_the_text(text, wanted):
    letters = {"type": "Split", "pattern": {"Regex": "."}, "behavior": "Isolated", "invert": False}
    marks = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False}
    tokenizer = {
        "normalizer": {"type": "NFKC"},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [letters, marks]},
        "model": {"type": "BPE", "vocab": {"▁": 0, "f": 1, "i": 2}, "merges": []},
    }
    folder = write_folder("m", {}, tokenizer, {})
    assert ids_of(folder, text) == ["▁fi".index(letter) for letter in wanted]
