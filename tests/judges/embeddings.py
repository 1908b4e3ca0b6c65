"""Checks real embedding models and a real reranker against sentence-transformers, at f32.

embeddings.py build/backplane [OPTION...]
"""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from sentence_transformers import CrossEncoder, SentenceTransformer

EMBEDDERS = ["sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2"]
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
LEAST_COSINE = 0.9999
MOST_SCORE_GAP = 1e-3

MANUAL = (Path(__file__).parents[2] / "docs/splitting.md").read_text()
QUERY = "Which device gets the weights?"
# Of many lengths and scripts, and one that is too long for any of the models.
TEXTS = [" ".join(paragraph.split()) for paragraph in MANUAL.split("\n\n")][:24]
TEXTS += ["", "Zürich ist naïve. ＡＢ ﬁ 中文 한국어 🙂", "[SEP] x", " ".join(MANUAL.split())]


def ours(command, model, texts, *options):
    words = [sys.argv[1], command, f"hf:{model}", "--precision", "f32", "--truncate", "--json"]
    lines = "".join(f"{text}\n" for text in texts).encode()
    return json.loads(subprocess.check_output([*words, *options, *sys.argv[2:]], input=lines))


def unit(vectors):
    vectors = np.array(vectors, "f8")
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def embeddings_agree(model):
    exact = unit(SentenceTransformer(model, device="cpu").encode(TEXTS))
    together = ours("embed", model, TEXTS)["embeddings"]
    alone = [ours("embed", model, [text])["embeddings"][0] for text in TEXTS]

    least = [(exact * unit(vectors)).sum(axis=1).min() for vectors in (together, alone)]
    print(f"{model}: the least cosine is {least[0]:.8f} in a batch, and {least[1]:.8f} alone")
    return min(least) >= LEAST_COSINE


def scores_agree(model):
    pairs = [(QUERY, text) for text in TEXTS]
    exact = CrossEncoder(model, device="cpu").predict(pairs, activation_fn=torch.nn.Identity())
    scores = ours("rerank", model, TEXTS, "-p", QUERY, "--unscaled")["scores"]

    gap = np.abs(exact - scores).max()
    print(f"{model}: scores of {min(scores):.1f} to {max(scores):.1f} are within {gap:.1e}")
    return gap <= MOST_SCORE_GAP


if __name__ == "__main__":
    verdicts = [*map(embeddings_agree, EMBEDDERS), scores_agree(RERANKER)]
    sys.exit(0 if all(verdicts) else "the results differ")
