"""Small embedding models and rerankers with random weights, as sentence-transformers saves them.

tests/fixtures/make_embeddings.py trained their tokenizers, and listed their tensors."""

import functools
import json
import random
import sys
from pathlib import Path

from formats import random_tensor, safetensors_bytes

FIXTURES = Path(__file__).resolve().parent.parent / "fixtures"
WIDTH = 32
LENGTH = 48

QUERY = "Which planet is red?"
TEXTS = [
    "Mars is the red planet.",
    "Hi",
    "Zürich, naïve café: ＡＢＣ ① 中文 ﬁne!",
    "The quick brown fox jumps over the lazy dog, and then the dog jumps over the fox.",
    "",
    "Venus is hot, and Mars is cold. " * 12,  # It has to be cut.
]

SIZES = {
    "hidden_size": WIDTH,
    "intermediate_size": 64,
    "num_attention_heads": 2,
    "num_hidden_layers": 2,
    "vocab_size": 400,
    "max_position_embeddings": 256,
}
BERT = {**SIZES, "model_type": "bert"}
ROBERTA = {**SIZES, "model_type": "roberta", "pad_token_id": 1, "type_vocab_size": 1}
XLM_ROBERTA = {**ROBERTA, "model_type": "xlm-roberta", "layer_norm_eps": 1e-5}
MODERN_BERT = {
    **SIZES,
    **dict.fromkeys(["pad_token_id", "bos_token_id", "cls_token_id"], 1),
    **dict.fromkeys(["eos_token_id", "sep_token_id"], 2),
    "model_type": "modernbert",
    "num_hidden_layers": 3,
    "global_attn_every_n_layers": 2,
    "local_attention": 12,
    "global_rope_theta": 5000.0,
    "local_rope_theta": 100.0,
}
DECODER = {**SIZES, "num_key_value_heads": 1, "head_dim": 16, "pad_token_id": 1}
QWEN3 = {**DECODER, "model_type": "qwen3", "tie_word_embeddings": True}
GEMMA = {
    **DECODER,
    "model_type": "gemma3_text",
    "use_bidirectional_attention": True,
    "sliding_window": 8,
    "layer_types": ["sliding_attention", "full_attention"],
    "query_pre_attn_scalar": 16,
}
ONE_LABEL = {"id2label": {"0": "LABEL_0"}}
IDENTITY = "torch.nn.modules.linear.Identity"
PROMPTS = {"prompts": {"query": "query: ", "document": "the text: ", "topic": "topic of "}}
NORMALIZE = ("Normalize", None)
ASKING = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}"
    "<|im_start|>so"
)
ANSWERING = {
    "transformer_task": "text-generation",
    "modality_config": {
        "text": {"method": "forward", "method_output_name": "logits"},
        "message": {"method": "forward", "method_output_name": "logits", "format": "flat"},
    },
    "module_output_name": "causal_logits",
}


def pooling(*modes, **settings):
    flags = {f"pooling_mode_{mode}": True for mode in modes}
    return "Pooling", {"word_embedding_dimension": WIDTH, **flags, **settings}


def dense(inputs, outputs, **settings):
    return "Dense", {"in_features": inputs, "out_features": outputs, **settings}


def model(kind, config, tokenizer, *modules, **files):
    """`files` may have the `transformer` module's settings, the model's `own`, and a `template`."""
    config = {**config, "architectures": [kind]}
    return {"config": config, "tokenizer": tokenizer, "modules": modules, **files}


ALL_MODES = "cls_token max_tokens mean_tokens mean_sqrt_len_tokens weightedmean_tokens lasttoken"
PLAIN = {"bias": False, "activation_function": IDENTITY}

EMBEDDERS = {
    "bert": model("BertModel", BERT, "wordpiece", pooling("mean_tokens"), NORMALIZE),
    "bert-bare": model("BertForMaskedLM", {**BERT, "hidden_act": "relu"}, "wordpiece"),
    "bert-every-pooling": model(
        "BertModel",
        BERT,
        "wordpiece",
        pooling(*ALL_MODES.split(), include_prompt=False),
        own={**PROMPTS, "default_prompt_name": "topic"},
    ),
    "roberta": model(
        "RobertaModel",
        ROBERTA,
        "brackets",
        pooling(pooling_mode=["max", "cls"]),
        dense(2 * WIDTH, 24),
        transformer={"do_lower_case": True},
        own={"truncate_dim": 20},
    ),
    "xlm-roberta": model(
        "XLMRobertaModel", XLM_ROBERTA, "unigram", pooling("cls_token"), NORMALIZE
    ),
    "modernbert": model("ModernBertModel", MODERN_BERT, "pairs", pooling("mean_tokens"), NORMALIZE),
    "qwen3": model(
        "Qwen3ForCausalLM", QWEN3, "ending", pooling("lasttoken"), NORMALIZE, own=PROMPTS
    ),
    "gemma": model(
        "Gemma3TextModel",
        GEMMA,
        "brackets",
        pooling("mean_tokens"),
        dense(WIDTH, 64, **PLAIN),
        dense(64, WIDTH, **PLAIN),
        NORMALIZE,
        own=PROMPTS,
    ),
}
RERANKERS = {
    "bert-scorer": model(
        "BertForSequenceClassification",
        {**BERT, **ONE_LABEL, "sbert_ce_default_activation_function": IDENTITY},
        "wordpiece",
    ),
    "xlm-roberta-scorer": model(
        "XLMRobertaForSequenceClassification", {**XLM_ROBERTA, **ONE_LABEL}, "unigram"
    ),
    "modernbert-scorer": model(
        "ModernBertForSequenceClassification",
        {**MODERN_BERT, **ONE_LABEL, "classifier_pooling": "mean", "norm_bias": True},
        "pairs",
    ),
    "qwen3-scorer": model("Qwen3ForSequenceClassification", {**QWEN3, **ONE_LABEL}, "chat"),
    "qwen3-reranker": model("Qwen3ForCausalLM", QWEN3, "chat", length=256),
    "qwen3-templated": model(
        "Qwen3ForCausalLM",
        {**QWEN3, "tie_word_embeddings": False},
        "chat",
        ("LogitScore", {"true_token_id": 70, "false_token_id": 90}),
        transformer=ANSWERING,
        own={"model_type": "CrossEncoder", **PROMPTS, "default_prompt_name": "topic"},
        template=ASKING,
        length=256,
    ),
}
MODELS = {**EMBEDDERS, **RERANKERS}


@functools.cache
def parts():
    return json.loads((FIXTURES / "embedder_parts.json").read_text())


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))


def write_weights(path, shapes, rng):
    tensors = {}
    for name, shape in shapes.items():
        is_scale = "norm" in name.lower() and name.endswith("weight")
        tensors[name] = random_tensor(rng, "f32", tuple(shape), 0.2, centre=float(is_scale))
    path.write_bytes(safetensors_bytes(tensors))


def write_modules(folder, recipe, rng):
    listed = [
        {"idx": 0, "name": "0", "path": "", "type": "sentence_transformers.models.Transformer"}
    ]
    for index, (kind, config) in enumerate(recipe["modules"], 1):
        path = f"{index}_{kind}"
        package = "cross_encoder.modules" if kind == "LogitScore" else "models"
        full_name = f"sentence_transformers.{package}.{kind}"
        listed.append({"idx": index, "name": str(index), "path": path, "type": full_name})
        if config:
            write_json(folder / path / "config.json", config)
        if kind == "Dense":
            shapes = {"linear.weight": [config["out_features"], config["in_features"]]}
            if config.get("bias", True):
                shapes["linear.bias"] = [config["out_features"]]
            write_weights(folder / path / "model.safetensors", shapes, rng)

    write_json(folder / "modules.json", listed)
    transformer = {"max_seq_length": recipe.get("length", LENGTH), **recipe.get("transformer", {})}
    write_json(folder / "sentence_bert_config.json", transformer)
    write_json(folder / "config_sentence_transformers.json", recipe.get("own", {}))


def write_embedder(name, folder=None):
    folder, recipe, rng = Path(folder or name), MODELS[name], random.Random(name)
    tokenizer = parts()["tokenizers"][recipe["tokenizer"]]
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "pad_token": "<pad>",
        # The modules' own length must win over this one.
        "model_max_length": 200 if recipe["modules"] else recipe.get("length", LENGTH),
    }
    if recipe["tokenizer"] == "wordpiece":
        settings.update(tokenizer_class="BertTokenizer", pad_token="[PAD]")
    if "template" in recipe:
        settings["chat_template"] = recipe["template"]

    write_json(folder / "config.json", recipe["config"])
    write_json(folder / "tokenizer.json", tokenizer)
    write_json(folder / "tokenizer_config.json", settings)
    write_weights(folder / "model.safetensors", parts()["shapes"][name], rng)
    if recipe["modules"]:
        write_modules(folder, recipe, rng)
    return folder


if __name__ == "__main__":
    write_embedder("bert", Path(sys.argv[1]) / "bert")
