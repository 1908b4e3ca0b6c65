"""Adds a layer for multi-token prediction to the models of recent_families.py, as published."""

import random

from recent_families import COMMON, family, seeded_tensor

NAMES = ["qwen35", "qwen35moe", "qwen4exp", "qwen4", "glm4moe", "glm4-flash", "deepseek3"]
GUESSES = 3
WIDTH = COMMON["hidden_size"]


def copy_of(listing, old_start, new_start):
    """The shapes of the tensors whose names start in one way, under names that start in another."""
    return {
        new_start + key.removeprefix(old_start): shape
        for key, shape in listing.items()
        if key.startswith(old_start) and ".ple." not in key
    }


def shapes_after_the_layers(listing):
    vectors = ["enorm", "hnorm", "shared_head.norm"]
    return {
        **copy_of(listing, "model.layers.2.", "model.layers.3."),
        **{f"model.layers.3.{stem}.weight": [WIDTH] for stem in vectors},
        "model.layers.3.eh_proj.weight": [WIDTH, 2 * WIDTH],
    }


def shapes_apart(listing, streams):
    shapes = copy_of(listing, "model.layers.1.", "mtp.layers.0.")
    shapes["mtp.pre_fc_norm_embedding.weight"] = [WIDTH]
    shapes["mtp.pre_fc_norm_hidden.weight"] = [max(streams, 1) * WIDTH]
    if not streams:
        return {**shapes, "mtp.fc.weight": [WIDTH, 2 * WIDTH], "mtp.norm.weight": [WIDTH]}

    shapes["mtp.fc_embedding.weight"] = shapes["mtp.fc_hidden.weight"] = [WIDTH, WIDTH]
    mixer = "hyper_connection_mixer."
    return {**shapes, **copy_of(listing, f"model.{mixer}", f"mtp.{mixer}")}


def with_predictor(name, listing):
    """Like `family`. The logits have a matrix of their own, or every guess would be a repeat."""
    config, tokenizer, tensors = family(name, listing)
    if name.startswith("qwen"):
        config["mtp_num_hidden_layers"] = 1
        shapes = shapes_apart(listing, config.get("hc_count", 0))
    else:
        config["num_nextn_predict_layers"] = 1
        shapes = shapes_after_the_layers(listing)

    config["tie_word_embeddings"] = False
    shapes["lm_head.weight"] = listing["model.embed_tokens.weight"]
    rng = random.Random(f"{name}'s predictor")
    tensors.update({key: seeded_tensor(rng, key, shape) for key, shape in shapes.items()})
    return config, tokenizer, tensors
