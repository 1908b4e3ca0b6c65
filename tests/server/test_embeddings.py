"""The routes for embeddings and reranking."""

import base64
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import distance, fixture, split_rows
from serving import HELLO, request_bytes, serving, wait_until, write_scripted
from tiny_embedders import LENGTH, QUERY, TEXTS, WIDTH, write_embedder

SHORT = TEXTS[:-1]


def judged(name, case="default", count=None):
    return split_rows(fixture("embeddings.json")[name][case], count or len(TEXTS))


def assert_close(rows, expected):
    assert len(rows) == len(expected)
    assert max(map(distance, rows, expected)) < 2e-5


def vectors_of(answer):
    assert [item["index"] for item in answer["data"]] == list(range(len(answer["data"])))
    return [item["embedding"] for item in answer["data"]]


@pytest.fixture
def server():
    folders = [write_embedder(name) for name in ("bert", "gemma", "roberta", "bert-scorer")]
    with serving(write_scripted("greeter"), *folders, "--precision", "f32") as running:
        yield running


def test_openai(server):
    answer = server.post("/v1/embeddings", {"input": SHORT})
    assert (answer["object"], answer["model"]) == ("list", "bert")
    assert_close(vectors_of(answer), judged("bert")[:-1])

    ids = [
        server.post("/tokenize", {"model": "bert", "content": text, "add_special": True})["tokens"]
        for text in SHORT
    ]
    assert answer["usage"] == dict.fromkeys(["prompt_tokens", "total_tokens"], sum(map(len, ids)))
    assert vectors_of(server.post("/v1/embeddings", {"input": ids})) == vectors_of(answer)
    for one in (SHORT[0], ids[0]):
        assert_close(vectors_of(server.post("/v1/embeddings", {"input": one})), judged("bert")[:1])

    # Decimals must give back the very floats that base64 holds.
    packed = server.post("/v1/embeddings", {"input": SHORT, "encoding_format": "base64"})
    exact = [struct.pack(f"<{WIDTH}f", *row) for row in vectors_of(answer)]
    assert [base64.b64decode(row) for row in vectors_of(packed)] == exact

    (short,) = vectors_of(server.post("/v1/embeddings", {"input": "Hi", "dimensions": 5}))
    assert len(short) == 5 and sum(value**2 for value in short) == pytest.approx(1)

    asked = {"model": "gemma", "input": TEXTS, "truncate": True, "input_type": "query"}
    assert_close(vectors_of(server.post("/v1/embeddings", asked)), judged("gemma", "query"))


def test_ollama(server):
    answer = server.post("/api/embed", {"model": "roberta", "input": TEXTS, "truncate": True})
    assert answer["prompt_eval_count"] > LENGTH
    assert all(sum(value**2 for value in row) == pytest.approx(1) for row in answer["embeddings"])
    old = server.post("/api/embeddings", {"model": "roberta", "prompt": TEXTS[0]})
    assert_close([old["embedding"]], judged("roberta")[:1])
    assert "truncate" in server.post("/api/embed", {"input": TEXTS}, 400)["error"]

    shown = server.post("/api/show", {"model": "roberta"})
    assert shown["capabilities"] == ["embedding"]
    assert shown["model_info"]["roberta.embedding_length"] == 20
    running = {model["name"]: model for model in server.get("/api/ps")["models"]}
    assert running["roberta"]["size"] > 0 and "gemma" not in running

    assert server.post("/api/embed", {"model": "roberta", "keep_alive": 0})["embeddings"] == []
    wait_until(lambda: server.models()["roberta"]["state"] == "unloaded")
    server.post("/api/embed", {"model": "roberta", "input": ""})
    assert server.models()["roberta"]["embedder"]["dimensions"] == 20


def test_reranking(server):
    (scores,) = judged("bert-scorer", count=1)
    asked = {"query": QUERY, "documents": TEXTS, "truncate": True}
    results = server.post("/v1/rerank", asked)["results"]
    order = sorted(range(len(TEXTS)), key=lambda index: -scores[index])
    assert [result["index"] for result in results] == order
    assert_close([[result["relevance_score"] for result in results]], [sorted(scores)[::-1]])

    wrapped = [{"text": text} for text in TEXTS]
    asked.update(documents=wrapped, top_n=2, return_documents=True)
    results = server.post("/v1/rerank", asked)["results"]
    assert [result["document"] for result in results] == [wrapped[index] for index in order[:2]]
    assert server.post("/v1/rerank", {"query": "", "documents": []})["results"] == []


def test_bad_requests(server):
    for path, body, cause in [
        ("/v1/embeddings", {}, "'input' is required"),
        ("/v1/embeddings", {"input": ["a", 1.5]}, "input[1]: it must be a string"),
        ("/v1/embeddings", {"input": [[1], []]}, "input[1]: the text has no tokens"),
        ("/v1/embeddings", {"input": [1, 400]}, "the token 400 isn't among the model's 400"),
        ("/v1/embeddings", {"input": [1, 2**40]}, "only their ids"),
        ("/v1/embeddings", {"input": TEXTS}, "input[5]: the text has"),
        ("/v1/embeddings", {"input": [""] * 16385}, "16384 at most"),
        ("/v1/embeddings", {"input": "a", "dimensions": 33}, "more than the model's 32"),
        ("/v1/embeddings", {"input": "a", "dimensions": 0}, "'dimensions' must be"),
        ("/v1/embeddings", {"input": "a", "encoding_format": "hex"}, "'encoding_format'"),
        ("/v1/embeddings", {"input": "a", "model": "greeter"}, "can't give embeddings"),
        ("/v1/embeddings", {"input": "a", "model": "bert-scorer"}, "is a reranker"),
        ("/v1/rerank", {"documents": ["a"]}, "'query' is required"),
        ("/v1/rerank", {"query": "a", "documents": [[1]]}, "takes texts"),
        ("/v1/rerank", {"query": "a", "documents": TEXTS}, "documents[5]: with the query"),
        ("/v1/rerank", {"query": "a", "documents": ["a"], "model": "bert"}, "can't rerank"),
        ("/v1/chat/completions", {"messages": HELLO, "model": "bert"}, "for /v1/embeddings"),
        ("/v1/messages/count_tokens", {"messages": HELLO, "model": "bert"}, "can't generate"),
    ]:
        assert cause in server.post(path, body, 400)["error"]["message"]

    server.post("/v1/embeddings", {"input": "a", "model": "none"}, 404)
    tasks = [model["task"] for model in server.get("/v1/models")["data"]]
    assert tasks == ["generate", "embed", "embed", "embed", "rerank"]


def test_requests_share_batches_and_get_their_own_vectors(server):
    def ask(index):
        asked = {"model": "gemma", "input": TEXTS[index % 6 :], "truncate": True}
        return vectors_of(server.post("/v1/embeddings", asked))

    expected = judged("gemma")
    with ThreadPoolExecutor(8) as pool:
        for index, rows in enumerate(pool.map(ask, range(32))):
            assert_close(rows, expected[index % 6 :])


def test_a_client_that_leaves_stops_the_work():
    asked = {"input": [TEXTS[-1]] * 16000, "truncate": True}
    with serving(write_embedder("modernbert"), "-b", 1) as server:
        with server.connect(request_bytes("/v1/embeddings", asked)):
            wait_until(lambda: server.models()["modernbert"]["replies"])

        wait_until(lambda: " 499 " in server.log())
        assert server.models()["modernbert"]["replies"] == 0
        assert len(server.post("/v1/embeddings", {"input": "Hi"})["data"]) == 1
