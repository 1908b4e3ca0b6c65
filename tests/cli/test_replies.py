"""Where a text stops, how it is sampled, and what a conversation keeps."""

import json
import math
import random
import shutil
from pathlib import Path

import pytest
from formats import gguf_bytes
from helpers import MODELS, error_of, run, run_json, split_rows
from scripted import BRACKETS, MODEL, chat, prompt_of, results_of, write_model
from tiny_models import llama_gguf


def stop_options(stops):
    return [word for stop in stops for word in ("--stop", stop)]


@pytest.mark.parametrize(
    ("stops", "text", "reason"),
    [
        (["\nUser:"], "Paris.", "stop"),
        (["more", "is"], "Par", "stop"),
        (["r:", "er:"], "Paris.\nUs", "stop"),
        (["Paris"], "", "stop"),
        (["Users"], "Paris.\nUser:more", "end"),
        (["more!"], "Paris.\nUser:more", "end"),
        (["<|next|>"], "Paris.\nUser:", "stop"),
    ],
)
def test_a_stop_ends_the_text_and_stays_out_of_it(stops, text, reason):
    write_model("Paris", ".\nUs", "er:", "<|next|>", "more", controls=["<|next|>"])
    options = ["run", MODEL, "-p", "a", *stop_options(stops)]
    result = run_json(*options)
    assert (result["text"], result["stop"]) == (text, reason)
    assert run(*options).stdout == text + "\n"


def test_stops_agree_with_a_search_after_each_token():
    rng = random.Random(1)

    def word():
        return "".join(rng.choices("xé", k=rng.randint(2, 4)))

    for _ in range(12):
        words = list(dict.fromkeys(word() for _ in range(6)))
        stops = [word() + word()[:2], word()]
        wanted = ""
        for piece in words:
            wanted += piece
            starts = [wanted.find(stop) for stop in stops if stop in wanted]
            if starts:
                wanted = wanted[: min(starts)]
                break

        write_model(*words)
        assert run("run", MODEL, "-p", "a", *stop_options(stops)).stdout == wanted + "\n"


def test_a_stop_stays_out_of_the_conversation():
    write_model("Yes", "User", ":")
    replies, _ = chat(b"a\nb\n", "--stop", "User:")
    assert prompt_of(replies[1]) == "[a][Yes][b]"
    assert "isn't empty" in error_of("chat", MODEL, "--stop", "", status=2)


def test_minus_one_means_no_limit_and_a_random_seed():
    options = ["run", MODELS / "llama-f16.gguf", "-p", "a", "--ignore-eos", "-c", 300, "-n", -1]
    first, second = (run_json(*options, "--seed", -1) for _ in range(2))
    assert first["stop"] == "context" and len(first["ids"]) > 256
    assert first["seed"] != second["seed"] and first["seed"] < 2**53
    assert run_json(*options, "--seed", first["seed"])["ids"] == first["ids"]
    assert run_json(*options, "--seed", 2**63 - 1)["seed"] == 2**63 - 1


def test_options_override_the_models_sampling():
    keys, tensors = llama_gguf("f16")
    Path("greedy.gguf").write_bytes(gguf_bytes({**keys, "general.sampling.top_k": 1}, tensors))

    def ids(model, *options):
        return run_json("run", model, "-p", "a", "-n", 20, "--seed", 1, *options)["ids"]

    plain = MODELS / "llama-f16.gguf"
    assert ids("greedy.gguf") == ids(plain, "--temp", 0) != ids(plain)
    assert ids("greedy.gguf", "--top-k", 40) == ids(plain)


def test_a_reply_loses_its_leading_space_and_keeps_its_reasoning():
    write_model("\u2581So", "[THINK]", "Hm", "[/THINK]", controls=["[THINK]", "[/THINK]"])
    assert [reply["text"] for reply in chat(b"a\nb\n")[0]] == ["So[THINK]Hm[/THINK]"] * 2
    assert run_json("run", MODEL, "-p", "a", "--chat")["text"].startswith("So")
    assert run_json("run", MODEL, "-p", "a")["text"].startswith(" So")


def test_after_clear_a_chat_is_as_new():
    Path("t").write_text(BRACKETS)
    options = ["--chat-template-file", "t", "--system", "the host", "--precision", "f32"]
    options += ["-n", 12, "--seed", 5, "--repeat-penalty", 3, "--json"]
    output = run("chat", MODELS / "qwen3", *options, stdin=b"a\nb\n/clear \na\nb\n").stdout
    turns = [(turn["prompt_ids"], turn["ids"]) for turn in results_of(output)]
    assert len(turns) == 4 and turns[:2] == turns[2:]


def test_only_known_commands_are_obeyed_and_none_is_sent():
    write_model("Yes")
    lines = ["/claer", "/set temp 1", "/clear all", "/etc/hosts?", "// note", " /no_think"]
    replies, notes = chat("\n".join(lines).encode(), "-q")
    assert prompt_of(replies[-1]) == "[/etc/hosts?][Yes][// note][Yes][ /no_think]"
    assert all(f"unknown command '{line}'" in notes for line in lines[:3])


def resume(messages, context, status=0):
    write_model("Yes")
    Path("m.json").write_text(json.dumps(messages))
    return chat(b"", "--messages", "m.json", "-c", context, status=status)


def said(role, content, **more):
    return {"role": role, "content": content, **more}


@pytest.mark.parametrize("result_role", ["tool", "user"])
def test_a_tool_result_never_pushes_its_question_out(result_role):
    call = {"type": "function", "function": {"name": "f", "arguments": {}}}
    old = [said("user", "o" * 60), said("assistant", "a")]
    latest = [said("user", "Q" * 30), said("assistant", "c", tool_calls=[call])]
    messages = [said("system", "S"), *old, *latest, said(result_role, "r" * 40)]

    # The template has no place for calls and results, so they are written as plain turns.
    written = '<tool_call>\n{"name": "f", "arguments": {}}\n</tool_call>'
    result = "r" * 40
    if result_role == "tool":
        result = f"The tool f returned:\n{result}"

    replies, notes = resume(messages, 200)
    assert prompt_of(replies[0]) == f"[S][{'Q' * 30}][c\n{written}][{result}]"
    assert "forgets the oldest 2 messages" in notes

    replies, notes = resume(messages, 130, status=1)
    assert not replies and "the context holds 130" in notes


@pytest.mark.parametrize(("context", "kept"), [(64, 4), (4096, 340)])
def test_resuming_keeps_as_many_exchanges_as_fill_half_the_context(context, kept):
    """BOS, the system message and the question take 7 tokens, and each exchange 6."""
    exchange = [said("user", "u"), said("assistant", "a")]
    messages = [*exchange, said("system", "S"), *exchange * 3000, said("user", "Q")]
    replies, notes = resume(messages, context)
    assert prompt_of(replies[0]) == "[S]" + "[u][a]" * kept + "[Q]"
    assert f"the oldest {2 * (3001 - kept)} messages" in notes


def test_a_huge_conversation_is_never_rendered_whole():
    guard = "{% if messages | length > 600 %}{{ raise_exception('too much') }}{% endif %}"
    write_model("Yes", keys={"tokenizer.chat_template": guard + BRACKETS})
    messages = [said("user", "u"), said("assistant", "a")] * 10000 + [said("user", "Q")]
    Path("m.json").write_text(json.dumps(messages))
    replies, _ = chat(b"", "--messages", "m.json", "-c", 64)
    assert prompt_of(replies[0]).endswith("[a][Q]")


def test_penalties_and_biases_reach_the_sampler():
    def ids(*options):
        common = ["-p", "a", "-n", 6, "--temp", 0, "--logit-bias", "9=100"]
        return run_json("run", MODELS / "qwen3", *common, *options)["ids"]

    assert ids() == [9] * 6
    assert ids("--logit-bias", "8+200") == [8] * 6
    assert 9 not in ids("--logit-bias", "9=-inf")
    assert ids("--presence-penalty", 500).count(9) == 1
    assert ids("--frequency-penalty", 70).count(9) == 2

    for bias in ("9", "=1", "9=inf", "9 1", "a=1"):
        assert "42=1.5" in error_of("run", MODEL, "-p", "a", "--logit-bias", bias, status=2)
    notes = error_of("run", MODELS / "qwen3", "-p", "a", "--logit-bias", "99999=1")
    assert "token 99999" in notes and "loaded" not in notes


def test_log_probabilities_are_those_of_the_logits():
    options = ["run", MODELS / "qwen3", "-p", "a", "-n", 3, "--seed", 1, "--logprobs", 2]
    result = run_json(*options)
    assert run_json(*options, "--logits", "rows")["ids"] == result["ids"]

    rows = split_rows(Path("rows").read_bytes(), 3)
    for row, id, token in zip(rows, result["ids"], result["logprobs"], strict=True):
        total = math.log(sum(map(math.exp, row)))
        likeliest = sorted(range(len(row)), key=lambda i: -row[i])[:2]
        for wanted, given in zip([id, *likeliest], [token, *token["alternatives"]], strict=True):
            assert given["id"] == wanted
            assert given["logprob"] == pytest.approx(row[wanted] - total, abs=1e-3)
    assert "needs --json" in error_of(*options, status=2)


CALLING = (
    "{{ tools | tojson }}{% for m in messages %}{{ m.role }}:{{ m.content }}"
    "{% for call in m.tool_calls or [] %}<tool_call>{{ call.function | tojson }}</tool_call>"
    "{% endfor %}{{ eos_token }}{% endfor %}{{ 'assistant:' if add_generation_prompt }}"
)


def test_the_json_parts_reasoning_and_calls_from_the_text():
    call = '{"name":"f","arguments":{"n":1}}'
    words = ["<think>", "Hm", "</think>", "So", "<tool_call>", call, "</tool_call>"]
    write_model(*words, keys={"tokenizer.chat_template": "{# <think> </think> #}" + CALLING})
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
    tools = [{"type": "function", "function": {"name": "f", "parameters": schema}}]
    Path("m.json").write_text(json.dumps({"messages": [said("user", "a")], "tools": tools}))

    [reply], _ = chat(b"", "--messages", "m.json")
    assert reply["text"] == "".join(words) == reply["reasoning"] + reply["answer"]
    assert reply["reasoning"] == "<think>Hm</think>" and reply["stop"] == "end"
    assert reply["tool_calls"] == [{"name": "f", "arguments": {"n": 1}}]

    write_model("Yes")
    assert not chat(b"a\n")[0][0].keys() & {"reasoning", "answer", "tool_calls"}


def test_a_models_own_stops_and_biases_are_obeyed_and_their_loss_is_named():
    shutil.copytree(MODELS / "llama", "m")
    settings = {"sequence_bias": [[[99], 100.0]], "do_sample": False}
    Path("m/generation_config.json").write_text(json.dumps(settings))
    favoured = run_json("run", "m", "-p", "a", "-n", 2)
    assert favoured["ids"] == [99, 99]
    assert "sequence_bias" in run("quantize", "m", "m.gguf", "f16").stderr

    settings["stop_strings"] = favoured["text"]
    Path("m/generation_config.json").write_text(json.dumps(settings))
    result = run("run", "m", "-p", "a", "--json")
    assert json.loads(result.stdout)["stop"] == "stop" and "warning" not in result.stderr
