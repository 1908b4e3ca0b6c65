"""`imatrix`, and `quantize` with an importance matrix or a size."""

import math
import os
import random
import struct
from array import array
from pathlib import Path

import pytest
import recent_families
from formats import BLOCKS, TYPES, Tensor, floats, gguf_bytes, write_folder
from helpers import MODELS, distance, error_of, fixture, logits_of, run, run_json
from quantize_inputs import (
    CODEBOOK_TYPES,
    COLUMNS,
    IMATRIX_MIXES,
    deep_model,
    even_imatrix,
    imatrix_bytes,
    importances,
    samples,
    weighted_error,
)
from tiny_models import PROMPT, llama_gguf

PEER = fixture("quantized.json")
TEXT = "The quick brown fox jumps over the lazy dog, and 12 more follow it. " * 3
VALUES = samples()["heavy-tailed"][: 16 * COLUMNS]
IMPORTANCE = importances()


def write(name, data):
    Path(name).write_bytes(data)
    return name


def f32(shape, values):
    return Tensor("f32", shape, floats("f32", values))


def read_floats(path):
    """Each tensor of a file that has only f32 ones."""
    sizes = {t["name"]: 4 * math.prod(t["shape"]) for t in run_json("inspect", path)["tensors"]}
    data = Path(path).read_bytes()
    at, tensors = len(data) - sum(size + -size % 32 for size in sizes.values()), {}
    for name, size in sizes.items():
        tensors[name] = array("f", data[at : at + size])
        at += size + -size % 32
    return tensors


def measure(model, *options, path="im.gguf"):
    write("text.txt", TEXT.encode())
    return run_json("imatrix", model, "-f", "text.txt", "-o", path, *options)


def test_the_sums_are_of_each_matrixs_inputs():
    keys, tensors = llama_gguf("f32")
    model = write("m.gguf", gguf_bytes(keys, tensors))
    printed = measure(model, "-c", 24, "--chunks", 2)
    assert printed == {"path": "im.gguf", "chunks": 2, "context": 24, "tokens": 48}

    # The first layer's input is the normed embedding, and each chunk starts with BOS.
    ids = run_json("tokenize", model, "-f", "text.txt")["ids"][:48]
    assert ids[0] == 1 != ids[24]
    ids[24] = ids[0]
    table = array("f", tensors["token_embd.weight"].data)
    gains = array("f", tensors["blk.0.attn_norm.weight"].data)
    wanted = [0.0] * 64
    for row in (table[64 * i : 64 * i + 64] for i in ids):
        mean = sum(x * x for x in row) / 64 + 1e-5
        wanted = [w + (x * g) ** 2 / mean for w, x, g in zip(wanted, row, gains, strict=True)]

    sums = read_floats("im.gguf")
    assert distance(sums["blk.0.attn_v.weight.in_sum2"], wanted) < 1e-5
    matrices = [n for n, t in tensors.items() if len(t.shape) == 2 and "embd" not in n]
    assert len(sums) == 2 * len(matrices)
    assert all(list(sums[f"{name}.counts"]) == [48] for name in matrices)


def test_each_expert_gets_the_tokens_that_chose_it():
    tokens = measure(MODELS / "qwen3moe", "-c", 40)["tokens"]
    sums = read_floats("im.gguf")
    counts = sums["blk.1.ffn_up_exps.weight.counts"]
    assert sum(counts) == 2 * tokens and len(set(counts)) > 1
    assert counts == sums["blk.1.ffn_down_exps.weight.counts"]

    # The router has the same input, and each token goes to two experts.
    router = sums["blk.1.ffn_gate_inp.weight.in_sum2"]
    by_expert = sums["blk.1.ffn_up_exps.weight.in_sum2"]
    halves = [sum(by_expert[i :: len(router)]) / 2 for i in range(len(router))]
    assert distance(halves, router) < 1e-5


@pytest.mark.parametrize(
    "name", ["gpt2", "phi", "mamba", "qwen35moe", "deepseek3", "gpt-oss", "gemma4-experts", "lfm2"]
)
def test_a_folder_and_its_gguf_have_the_same_entries_for_all_matrices(name):
    folder = MODELS / name
    if name in recent_families.RECIPES:
        listing = fixture("recent.json")[name]["tensors"]
        folder = write_folder("m", *recent_families.family(name, listing))
    run("quantize", folder, "m.gguf", "f32")
    write("text.txt", b"1,2;3.4-5+6(7)8*9/0:")
    for model, path in ((folder, "a.gguf"), ("m.gguf", "b.gguf")):
        run("imatrix", model, "-f", "text.txt", "-o", path)

    ours, converted = read_floats("a.gguf"), read_floats("b.gguf")
    assert ours.keys() == converted.keys()
    assert all(distance(ours[entry], converted[entry]) < 0.02 for entry in ours)
    for model in (folder, "m.gguf"):
        assert "importance" not in run("quantize", model, "q", "q4_0", "--imatrix", "a.gguf").stderr


def test_matrices_that_one_file_joins_share_an_entry():
    run("quantize", MODELS / "qwen3moe", "apart.gguf", "f32")
    listed = run_json("inspect", "apart.gguf")["tensors"]
    shape = next(t["shape"] for t in listed if "up_exps" in t["name"])
    zeros = bytes(4 * math.prod(shape))
    joined = {f"blk.{i}.ffn_gate_up_exps.weight": Tensor("f32", shape, zeros) for i in range(2)}

    measure("apart.gguf")
    model = write("joined.gguf", gguf_bytes({}, joined))
    assert "importance" not in run("quantize", model, "q", "q4_0", "--imatrix", "im.gguf").stderr


def test_imatrix_refuses_and_keeps_the_old_file():
    model = write("m.gguf", (MODELS / "llama-f16.gguf").read_bytes())
    text, old = write("text.txt", TEXT.encode()), write("old", b"old")
    assert "-o OUT" in error_of("imatrix", model, "-f", text, status=2)
    assert "too short" in error_of("imatrix", model, "-f", write("empty", b""), "-o", old)
    for precious in (model, text):
        assert precious in error_of("imatrix", model, "-f", text, "-o", f"./{precious}")

    keys, tensors = llama_gguf("f32")
    tensors["blk.1.ffn_norm.weight"] = f32((64,), [math.nan] * 64)
    write(model, gguf_bytes(keys, tensors))
    assert "blk.1.ffn_gate.weight hold NaN" in error_of("imatrix", model, "-f", text, "-o", old)
    assert Path(old).read_text() == "old" and Path(text).read_text() == TEXT


def round_trip(kind, tensor, imatrix):
    write("in.gguf", gguf_bytes({}, {"blk.0.a.weight": tensor}))
    run("quantize", "in.gguf", "q.gguf", "f16", "--tensor-type", f"a={kind}", "--imatrix", imatrix)
    run("quantize", "q.gguf", "f.gguf", "f32")
    return read_floats("f.gguf")["blk.0.a.weight"]


def entry(rows, counts):
    return imatrix_bytes({"blk.0.a.weight": (rows, counts)})


@pytest.mark.parametrize("kind", [*BLOCKS, *CODEBOOK_TYPES])
def test_the_weighted_error_is_no_more_than_llama_cpps(kind):
    imatrix = write("im.gguf", entry([[1000 * x for x in IMPORTANCE]], [1000]))
    kept = round_trip(kind, f32((16, COLUMNS), VALUES), imatrix)
    assert weighted_error(kept, VALUES) <= PEER["weighted_errors"][kind]


@pytest.mark.parametrize("kind", CODEBOOK_TYPES)
def test_the_runtime_reads_the_codebook_types_as_quantize_does(kind):
    model = write("m.gguf", gguf_bytes(*llama_gguf("q8_0")))
    imatrix = write("im.gguf", even_imatrix(llama_gguf("q8_0")[1]))
    run(
        "quantize", model, "q.gguf", "q8_0", "--tensor-type", f"attn_v={kind}", "--imatrix", imatrix
    )
    run("quantize", "q.gguf", "f.gguf", "f32")
    rows = [logits_of(m, PROMPT[:9], "--precision", "f32") for m in ("f.gguf", "q.gguf")]
    assert distance(*rows) < 2e-5


@pytest.mark.parametrize("kind", [*BLOCKS, *CODEBOOK_TYPES])
def test_odd_blocks_and_importances(kind):
    rows = [[0.0], [1.5], [-1.5], [0.0] * 31 + [100.0], [1e-40, -1e-38], [1.0, -1.0, 1.0, 2.0]]
    values = [row[i % len(row)] for row in rows for i in range(COLUMNS)]
    sums = [0.0] * 128 + [1e30, 1e-30] * 64 + [1.0] * 256
    kept = round_trip(kind, f32((len(rows), COLUMNS), values), write("im.gguf", entry([sums], [9])))
    for i, (given, value) in enumerate(zip(values, kept, strict=True)):
        assert abs(value - given) <= 2.5 * max(map(abs, rows[i // COLUMNS])) + 1e-30


def test_each_expert_has_its_own_importance_and_an_idle_one_has_none():
    sums = [IMPORTANCE, IMPORTANCE[::-1], [0.0] * COLUMNS]
    counts, values = [500, 500, 0], VALUES[: 2 * COLUMNS]
    rows = [[500 * x for x in row] for row in sums]
    together = round_trip("q4_k", f32((3, 2, COLUMNS), values * 3), write("e", entry(rows, counts)))

    rows[2], counts[2] = [1.0] * COLUMNS, 1
    for i in range(3):
        imatrix = write("one", entry([rows[i]], [counts[i]]))
        alone = round_trip("q4_k", f32((2, COLUMNS), values), imatrix)
        assert distance(together[2 * COLUMNS * i : 2 * COLUMNS * (i + 1)], alone) < 1e-3
    assert distance(together[: 2 * COLUMNS], together[2 * COLUMNS : 4 * COLUMNS]) > 0.03


def old_form(entries):
    parts = [struct.pack("<i", len(entries))]
    for name, (chunks, sums) in entries.items():
        parts += [struct.pack("<i", len(name)), name.encode()]
        parts += [struct.pack("<ii", chunks, len(sums)), floats("f32", sums)]
    return b"".join(parts)


def test_the_older_form_means_the_same():
    tensor = f32((16, COLUMNS), VALUES)
    new = write("new", entry([[2048 * x for x in IMPORTANCE]], [2048]))
    old = old_form({"other": (4, [1.0] * 7), "blk.0.a.weight": (4, [4 * x for x in IMPORTANCE])})
    trailer = struct.pack("<ii", 4, 5) + b"a.txt"
    wanted = round_trip("q3_k", tensor, new)
    for data in (old, old + trailer):
        assert round_trip("q3_k", tensor, write("old.dat", data)) == wanted


def test_a_bad_importance_matrix_is_refused_by_name():
    tensors = {f"blk.{i}.a.weight": f32((2, COLUMNS), VALUES[: 2 * COLUMNS]) for i in range(2)}
    model, ones = write("in.gguf", gguf_bytes({}, tensors)), [1.0] * COLUMNS
    lone_sums = gguf_bytes({}, {"blk.0.a.weight.in_sum2": f32((COLUMNS,), ones)})
    for data, cause in {
        entry([ones[:256]], [1]): "made for another model",
        entry([[math.nan, *ones[1:]]], [1]): "negative, NaN or infinite",
        entry([ones], [-1]): "negative, NaN or infinite",
        entry([ones], [1])[:-40]: "cut short",
        lone_sums: "sums and counts",
        imatrix_bytes({"b": ([ones], [1])}): "none of its entries",
        Path(model).read_bytes(): "no importance matrix",
        TEXT.encode(): "no importance matrix",
        b"": "no importance matrix",
        old_form({"blk.0.a.weight": (1, ones)})[:-1]: "cut short",
        old_form({"b": (1, ones)})[:-1]: "cut short",
    }.items():
        message = error_of("quantize", model, "o", "q4_0", "--imatrix", write("bad", data))
        assert cause in message and "bad: " in message

    os.mkfifo("pipe")
    assert "regular file" in error_of("quantize", model, "o", "q4_0", "--imatrix", "pipe")
    assert "No such file" in error_of("quantize", model, "o", "q4_0", "--imatrix", "none")
    assert "--imatrix" in error_of("quantize", model, "o", "iq2_xs")
    assert "--imatrix" in run("quantize", model, "o", "iq2_xs", "--dry-run").stderr
    assert not Path("o").exists()

    half = write("half", entry([ones], [1]))
    assert "(first blk.1.a.weight)" in run("quantize", model, "o", "q4_0", "--imatrix", half).stderr
    assert "half" in error_of("quantize", model, half, "q4_0", "--imatrix", half)


def test_mixes_with_an_imatrix_are_llama_quantizes():
    keys, tensors = deep_model()
    model, imatrix = write("m", gguf_bytes(keys, tensors)), write("im", even_imatrix(tensors))
    for mix in IMATRIX_MIXES:
        planned = run_json("quantize", model, "o", mix, "--imatrix", imatrix, "--dry-run")[
            "tensors"
        ]
        types = [TYPES[t["type"]][0] for t in sorted(planned, key=lambda t: t["name"])]
        assert "".join(chr(ord("A") + number) for number in types) == PEER["imatrix_mixes"][mix], (
            mix
        )


@pytest.fixture
def layered(isolated):
    rng = random.Random(2)
    shapes = {"attn_q": (8, 256), "attn_v": (8, 256), "ffn_up": (32, 256), "ffn_down": (16, 96)}
    tensors = {
        f"blk.{i}.{name}.weight": f32(shape, [rng.gauss(0, 1) for _ in range(math.prod(shape))])
        for i in range(3)
        for name, shape in shapes.items()
    }
    tensors["output_norm.weight"] = f32((256,), [1.0] * 256)
    write("im", even_imatrix(tensors))
    return write("m.gguf", gguf_bytes({}, tensors))


def test_a_size_is_filled_and_never_passed(layered):
    seen = set()
    for size in (15_500, 18_000, 24_000, 33_000):
        planned = run_json("quantize", layered, "o", "--size", size, "--imatrix", "im")
        assert 0.98 * size < planned["file_bytes"] == Path("o").stat().st_size <= size
        sizes = {t["name"]: t["bytes"] for t in planned["tensors"]}
        assert sizes["blk.1.attn_v.weight"] >= sizes["blk.1.attn_q.weight"]
        seen |= {t["type"] for t in planned["tensors"]}
    assert len(seen) > 6

    # With room to spare, nothing is rounded.
    planned = run_json("quantize", layered, "o", "--size", "1GiB")
    assert {t["type"] for t in planned["tensors"]} == {"f32"}


def test_a_size_honours_rules_and_any_number_of_threads(layered):
    for threads, size in ((1, "24KiB"), (3, "24.576 kb")):
        options = ["--size", size, "--tensor-type", "0.attn_q=f16", "-t", threads]
        planned = run_json("quantize", layered, threads, *options)
    assert Path("1").read_bytes() == Path("3").read_bytes()
    assert planned["tensors"][0]["type"] == "f16" and planned["file_bytes"] <= 24 * 1024


def test_a_size_that_cannot_be_had(layered):
    message = error_of("quantize", layered, "o", "--size", "10K")
    assert "without an importance matrix" in message
    least = int(message.split("(")[1].split()[0])
    assert "at least" in error_of("quantize", layered, "o", "--size", least - 1)
    assert run_json("quantize", layered, "o", "--size", least)["file_bytes"] == least

    for size in ("big", "", "-1G", "0", "1.5", "1e9", "0x10G", "nan", "11 GiBs", "5iB"):
        assert "such as 11GiB" in error_of("quantize", layered, "o", "--size", size, status=2)
    for extra in ("q4_0", "--pure"):
        assert "no TYPE" in error_of("quantize", layered, "o", extra, "--size", "1G", status=2)
