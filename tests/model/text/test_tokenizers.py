"""Token ids against the tokenizers and sentencepiece packages."""

from pathlib import Path

import pytest
from formats import gguf_bytes, write_folder
from helpers import MODELS, SOURCE, error_of, fixture, run, run_json, sampled
from tiny_models import gguf_vocabulary, tokenizer_json

CASES = fixture("tokenizers.json")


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


@pytest.mark.parametrize("name", ["gpt-2", "llama-spm"])
def test_public_vocabularies(name):
    model = SOURCE.parent / f"shared/data/vocab/ggml-vocab-{name}.gguf"
    if not model.exists():
        pytest.skip("the public vocabularies aren't beside the source")
    texts = Path(f"{model}.inp").read_bytes().split(b"\n__ggml_vocab_test__\n")[:-1]
    wanted = [
        [int(word) for word in line.split()]
        for line in Path(f"{model}.out").read_text().splitlines()
    ]
    assert [ids_of(model, text, "--no-bos") for text in texts] == wanted


def test_bos_appears_once_and_control_tokens_can_be_plain_text():
    model = MODELS / "llama-f16.gguf"
    assert ids_of(model, "<s>the") == ids_of(model, "the") == [1, *ids_of(model, "the", "--no-bos")]
    assert ids_of(model, "\ufeffthe") == ids_of(model, "the")
    assert 2 in ids_of(model, "a</s>") and 2 not in ids_of(model, "a</s>", "--no-special")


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
    assert "'bert'" in error_of(
        "tokenize", gguf_with({**keys, "tokenizer.ggml.model": "bert"}), "-p", "a"
    )
    for stage, kind in {
        "normalizer": "BertNormalizer",
        "pre_tokenizer": "Whitespace",
        "model": "Unigram",
    }.items():
        folder = write_folder("m", {}, {**tokenizer_json("gpt-2"), stage: {"type": kind}}, {})
        assert f"'{kind}'" in error_of("tokenize", folder, "-p", "a")
