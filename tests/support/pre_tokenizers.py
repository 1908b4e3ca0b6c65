"""The names in tokenizer.ggml.pre, and a vocabulary whose ids show where each splits a text."""

import functools
import hashlib

NAMES_TEXT = """
a.x-4.0 afmoe bailingmoe bailingmoe2 bloom chameleon chatglm-bpe codeshell cohere2moe command-r
dbrx deepseek-coder deepseek-llm deepseek-r1-qwen deepseek-v3 default domyn-edge domyn-small exaone
exaone-moe exaone4 f2llmv2 falcon falcon-h1 falcon3 flint gemma4 gigachat glm4 glm5 gpt-2 gpt-4o
gpt3-finnish granite-docling granite-embed-multi-311m granite-embed-multi-97m grok-2 hunyuan
hunyuan-dense hy_v4 inkling2 jais jais-2 jina-de jina-es jina-v1-en jina-v2-code jina-v2-de
jina-v2-es jina-v5-nano joyai-llm k2-horizon kanana2 kimi-k2 kormo laguna lfm2 llada-moe llama-bpe
llama-v3 llama3 llama4 megrez mellum mellum2 midm-2.0 minerva-7b minicpm5 minimax-m2 mmbert
modern-bert mpt nemotron-3.5-embed olmo phi-2 pixtral poro-chat qwen2 qwen35 refact roberta-bpe
sarvam-moe seed-coder smaug-bpe smollm solar-open soprano spark2_5 stablelm2 starcoder superbpe
talkie tekken tekken-num3 tiny_aya trillion ufakzeka viking whitespace youtu zonos3
"""
NAMES = NAMES_TEXT.split()
# These spell characters rather than bytes.
KEEP_LETTERS = {"gemma4", "granite-embed-multi-311m", "sarvam-moe", "domyn-small", "mmbert"}
KEEP_LETTERS |= {"soprano", "whitespace"}
SPLIT_TEXT = (
    "The cat's HTMLParser I'LL don't\tgo,now (x_y) $5+3=8 `a|b`.\r\n\n  if x:/\n      1234567"
    " 12a 2024 ... café \u0915\u093f\u200c\u0924 日本語のカナ한글。"
    "「привет»\u00a0½ 🦙!?\n<a> [\u200cb  "
)


def byte_spellings():
    kept = [b for b in range(256) if 32 < b < 127 or (b > 160 and b != 173)]
    moved = [b for b in range(256) if b not in kept]
    return [chr(b if b in kept else 256 + moved.index(b)) for b in range(256)]


@functools.cache
def tokens_and_merges(keeps_letters):
    """Any stretch of up to six characters of the text merges into one token, unless it is split."""
    if keeps_letters:
        text = (SPLIT_TEXT + SPLIT_TEXT.lower()).replace(" ", "\u2581")
        letters = [*text, *" \u2581"]
        tokens = dict.fromkeys(letters)
    else:
        spellings = byte_spellings()
        letters = ["".join(spellings[b] for b in letter.encode()) for letter in SPLIT_TEXT]
        tokens = dict.fromkeys(spellings)

    pairs = [(letter[:i], letter[i]) for letter in letters for i in range(1, len(letter))]
    for length in range(2, 7):
        for start in range(len(letters) - length + 1):
            stretch = letters[start : start + length]
            pairs += [("".join(stretch[:i]), "".join(stretch[i:])) for i in range(1, length)]
    pairs = [pair for pair in dict.fromkeys(pairs) if not set(" \n") & set("".join(pair))]
    tokens.update(dict.fromkeys(left + right for left, right in pairs))
    return ["<s>", *tokens], [" ".join(pair) for pair in pairs]


def revealing_vocabulary(name):
    tokens, merges = tokens_and_merges(name in KEEP_LETTERS)
    keys = {
        "model": "gpt2",
        "pre": name,
        "tokens": tokens,
        "token_type": [3] + [1] * (len(tokens) - 1),
        "merges": merges,
        "bos_token_id": 0,
        "eos_token_id": 0,
    }
    return {
        "general.architecture": "llama",
        **{f"tokenizer.ggml.{key}": value for key, value in keys.items()},
    }


def ids_digest(ids):
    return hashlib.sha256(str(ids).encode()).hexdigest()[:12]
