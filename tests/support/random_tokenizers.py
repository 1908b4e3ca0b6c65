"""Tokenizer folders and texts drawn from a seed, with every step and flag that changes ids.

tests/fixtures/random_tokenizers.json holds the ids that Transformers gives for them.
"""

import json
import random
from pathlib import Path

from tiny_models import tokenizer_json

SEEDS = range(60)
# Fewer than the tiny models have, so that added tokens fit into those.
LISTED_TOKENS = 380
MARK = "\u2581"
BASES = {"bytes": tokenizer_json("gpt-2"), "pieces": tokenizer_json("llama2")}
BEHAVIORS = ["Isolated", "Removed", "Contiguous", "MergedWithPrevious", "MergedWithNext"]
PATTERNS = [
    *({"String": text} for text in (" ", "e", "..", MARK)),
    {"Regex": r"\s+"},
    {"Regex": r"\w+|[^\w\s]"},
    {"Regex": r"^.|\S$"},
    {"Regex": r"(?=(\d{3})+(?!\d))"},
    {"Regex": r"\d{1,3}(?=(?:\d{3})*\b)"},
    {"Regex": r"\p{N}{1,3}(?=(?:\p{N}{3})*(?!\p{N}))"},
    {"Regex": r"\p{N}{1,3}+|\p{Han}+"},
    {"Regex": r" ?[^(\s|[.,!?])]+"},
    {"Regex": r"\h+|\u00e9"},
]
ADDED = ["<a>", "<a>b", "[B]", "the", "he", "e", "12", "  ", "\n", "caf\u00e9", "e\u0301!", "X y"]
SPECIAL = ["<s>", "</s>", "<a>", "<pad>", "<x>", "<y>"]
PLAIN = "the cache of a model THE it's token 1234567 20245x ... (x) _ ! 7"
WORDS = [
    *ADDED,
    *SPECIAL,
    *PLAIN.split(),
    *[" ", " ", " ", "   ", "\t", "\r\n", "\u00a0", "\u3000", "\u180e", MARK, "\u0130", "\ufb01"],
    *["\u65e5\u672c\u3002", "\U0001f999", "a\u0301\u0316", "\u0323", "\u1100\u1161", "\u00bd"],
]


def flip(rng, chance=0.5):
    return rng.random() < chance


def normalizer(rng):
    replacement = {"pattern": rng.choice(PATTERNS[:5]), "content": rng.choice([MARK, " ", "oo"])}
    return rng.choice(
        [
            {"type": rng.choice(["NFC", "NFC", "NFD", "NFKC", "NFKD", "Lowercase"])},
            {"type": "Prepend", "prepend": MARK},
            {"type": "Replace", "pattern": {"String": " "}, "content": MARK},
            {"type": "Replace", **replacement},
        ]
    )


def splitter(rng):
    behavior = rng.choice(BEHAVIORS)
    split = {"pattern": rng.choice(PATTERNS), "behavior": behavior, "invert": flip(rng, 0.3)}
    return rng.choice(
        [
            {"type": "Split", **split},
            {"type": "Split", **split},
            {"type": "Digits", "individual_digits": flip(rng)},
            {"type": "Punctuation", "behavior": behavior},
        ]
    )


def speller(rng, base):
    if base == "bytes":
        options = {"add_prefix_space": flip(rng, 0.3), "use_regex": True, "trim_offsets": True}
        return {"type": "ByteLevel", **options}
    scheme = rng.choice(["first", "always", "never"])
    return {"type": "Metaspace", "replacement": MARK, "prepend_scheme": scheme, "split": flip(rng)}


def post_processor(rng, vocabulary):
    def special(name):
        return {"SpecialToken": {"id": name, "type_id": 0}}

    first, last = ([name, vocabulary[name]] for name in ("<s>", "</s>"))
    text = [{"Sequence": {"id": "A", "type_id": 0}}]
    template = {
        "type": "TemplateProcessing",
        "single": [special("one")] * rng.randrange(2)
        + [special("two")] * rng.randrange(2)
        + text
        + [special(rng.choice(["one", "two"]))] * rng.randrange(2),
        "pair": text * 2,
        "special_tokens": {
            "one": {"id": "one", "ids": [first[1]], "tokens": ["<s>"]},
            "two": {"id": "two", "ids": [last[1], first[1]], "tokens": ["</s>", "<s>"]},
        },
    }
    offsets = {"add_prefix_space": False, "trim_offsets": True}
    return rng.choice(
        [
            None,
            template,
            {"type": "Sequence", "processors": [{"type": "ByteLevel", **offsets}, template]},
            {"type": "BertProcessing", "cls": first, "sep": last},
            {"type": "RobertaProcessing", "cls": first, "sep": last, **offsets},
        ]
    )


def described(rng, content):
    flags = {name: flip(rng, 0.3) for name in ("single_word", "lstrip", "rstrip", "normalized")}
    # The library can't search for blanks that a neighbour may have swallowed.
    flags["lstrip"] &= not content.isspace()
    return {"content": content, "special": content in SPECIAL and flip(rng, 0.8), **flags}


def tokenizer_file(rng, is_usual):
    base = rng.choice(list(BASES))
    model = dict(BASES[base]["model"])
    vocabulary = {token: id for token, id in model["vocab"].items() if id < LISTED_TOKENS}
    model["vocab"] = vocabulary
    model["merges"] = [pair for pair in model["merges"] if "".join(pair) in vocabulary]
    model["ignore_merges"] = flip(rng)
    if base == "pieces":
        model.update(byte_fallback=flip(rng, 0.7), fuse_unk=flip(rng))

    normalizers = [normalizer(rng) for _ in range(rng.randrange(3))]
    steps = [splitter(rng) for _ in range(rng.randrange(3))]
    if is_usual:
        normalizers, steps = [{"type": "NFC"}] * rng.randrange(2), []
    steps.insert(rng.randint(0, len(steps)), speller(rng, base))

    contents = dict.fromkeys(["<s>", "</s>", *rng.sample(ADDED, 4)])
    new = [content for content in contents if content not in vocabulary]
    ids = {**vocabulary, **{content: LISTED_TOKENS + i for i, content in enumerate(new)}}
    return {
        "version": "1.0",
        "added_tokens": [{"id": ids[content], **described(rng, content)} for content in contents],
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
        "post_processor": post_processor(rng, vocabulary),
        "decoder": None,
        "model": model,
    }


def names(rng):
    keys = rng.sample(["bos_token", "eos_token", "pad_token", "image_token"], 2)
    chosen = {key: rng.choice([*SPECIAL, None]) for key in keys}
    extra = rng.choice(["additional_special_tokens", "extra_special_tokens", "neither"])
    if extra != "neither":
        chosen[extra] = rng.sample(SPECIAL, 2)
    return chosen


def folder_files(seed):
    """JSON by file name. Every third folder has only steps that a GGUF file can hold."""
    rng = random.Random(seed)
    template = "{{ bos_token }}|{{ eos_token }}|{{ pad_token }}|{{ image_token }}|"
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "chat_template": template + "{{ messages[0].content }}",
        **names(rng),
    }
    files = {"tokenizer.json": tokenizer_file(rng, seed % 3 == 0)}
    if flip(rng):
        settings["added_tokens_decoder"] = {
            str(id): described(rng, content)
            for id, content in zip((391, 390), rng.sample(ADDED + SPECIAL, 2), strict=True)
        }
    if flip(rng):
        files["special_tokens_map.json"] = names(rng)
    if flip(rng):
        files["added_tokens.json"] = {"<x>": 393, "<z>": 392}
    return {**files, "tokenizer_config.json": settings}


def write_files(seed, folder):
    Path(folder).mkdir(exist_ok=True)
    for name, content in folder_files(seed).items():
        (Path(folder) / name).write_text(json.dumps(content))


def texts(seed, count=2):
    """None starts with a special token, since BOS is never repeated here."""
    rng = random.Random(seed)
    starts = [word for word in WORDS if word not in SPECIAL]
    return [
        rng.choice(starts) + "".join(rng.choice(WORDS) for _ in range(rng.randrange(40)))
        for _ in range(count)
    ]


def plain_texts():
    return [text.replace("s>", "") for text in texts(0, 20)]
