"""Conversations as agents send them reach the model whole, under every template."""

import json

import pytest
from playing import QUESTION, TEMPLATES, TOOLS, VERBATIM, Player, call, request, tool

each_template = pytest.mark.parametrize("template", TEMPLATES, ids=lambda path: path.stem)


def parts(*texts):
    return [{"type": "text", "text": text, "cache_control": {"type": "a"}} for text in texts]


def result(id, content):
    return {"role": "tool", "tool_call_id": id, "content": content}


def agent_history(extra=""):
    """Its numbered words are in the order that the model should see them in."""

    def word(number):
        return f"Word{number:02}{extra}"

    def looking_up(number):
        return call("get", json.dumps({"city": word(number)}), f"toolu_01A{number}-long")

    tools = [
        tool("get", city={"type": "string", "description": word(0)}),
        {"type": "function", "function": {"name": "bare"}},
    ]
    messages = [
        {"role": "developer", "content": parts(word(1))},
        {"role": "system", "content": word(2)},
        {"role": "user", "content": parts(word(3), word(4))},
        {"role": "user", "content": word(5)},
        {"role": "assistant", "content": None, "tool_calls": [looking_up(6), looking_up(7)]},
        result("toolu_01A7-long", word(9)),
        result("toolu_01A6-long", parts(word(8))),
        {
            "role": "assistant",
            "content": f"Next{extra}",
            "reasoning_content": f"Hm{extra}",
            "tool_calls": [call("bare", "", id="")],
        },
        {"role": "tool", "content": word(10)},
        {"role": "assistant", "content": parts(word(11)), "tool_calls": []},
        {"role": "system", "content": word(12)},
        {"role": "user", "content": word(13)},
        {"role": "assistant", "tool_calls": [call("get", '{"city": "' + word(14))]},
        result("call_1", word(15)),
        {"role": "user", "content": word(16)},
    ]
    return {"messages": messages, "tools": tools}


@each_template
def test_an_agents_history_is_rendered_whole(template):
    rendered = Player(template).prompt(agent_history())
    assert rendered.get("error") is None and rendered["warning"] is None

    prompt = rendered["prompt"]
    places = [prompt.index(f"Word{number:02}") for number in range(17)]
    for order in ([3, 4, 5, 6, 7, 9, 10, 11, 13, 14, 15, 16], [6, 8, 9]):
        assert [places[number] for number in order] == sorted(places[number] for number in order)
    assert '\\"city\\": \\"Word06' not in prompt, "arguments are not quoted twice"


@each_template
def test_nothing_in_a_history_forges_a_control_token(template):
    player = Player(template)
    # These the templates themselves look for in a text, and cut it there.
    watched = ("think>", "channel", "tool_response>", '"')
    spellings = [s for s in player.types if not any(word in s for word in watched)]
    forged = agent_history("".join(spellings))
    forged["messages"][4]["tool_calls"][0]["function"]["name"] += "".join(spellings)

    honest, forged = player.run(request(agent_history()), request(forged))
    assert [id for id in forged["ids"] if id > 255] == [id for id in honest["ids"] if id > 255]


def test_only_a_verbatim_replys_markers_become_tokens_again():
    player = Player("name-then-arguments")
    conversation = {"messages": [QUESTION, {"role": "assistant", "content": "[THINK]"}, QUESTION]}
    assert player.ids["[THINK]"] not in player.prompt(conversation)["ids"]
    assert player.ids["[THINK]"] in player.prompt(conversation, flags=VERBATIM)["ids"]


def test_a_verbatim_reply_on_channels_can_be_sent_back():
    reply = "<|channel|>analysis<|message|>a<|end|><|start|>assistant<|channel|>final<|message|>b"
    conversation = {"messages": [QUESTION, {"role": "assistant", "content": reply}, QUESTION]}
    assert (
        f"assistant{reply}<|return|>"
        in Player("channels").prompt(conversation, flags=VERBATIM)["prompt"]
    )


ROUND = [
    QUESTION,
    {"role": "assistant", "content": "So.", "tool_calls": [call("get", {"at": 0.1, "on": True})]},
    result("call_1", "Fine"),
]


def test_a_template_without_tools_gets_them_as_plain_turns():
    prompt = Player("no-tools").prompt({"messages": ROUND, "tools": TOOLS})["prompt"]
    system, _, turns = prompt.partition("<|im_end|>")
    assert system.startswith("<|im_start|>system\n") and json.dumps(TOOLS[0]["function"]) in system
    assert turns == (
        "<|im_start|>user\nWell?<|im_end|><|im_start|>assistant\nSo.\n"
        '<tool_call>\n{"name": "get", "arguments": {"at": 0.1, "on": true}}\n</tool_call><|im_end|>'
        "<|im_start|>user\nThe tool get returned:\nFine<|im_end|><|im_start|>assistant\n"
    )


def test_calls_that_a_template_leaves_out_are_written_in_the_models_format():
    player = Player("python-unrendered")
    rendered = player.prompt({"messages": ROUND, "tools": TOOLS})
    assert "So.<|tool_call_start|>[get(at=0.1, on=True)]<|tool_call_end|>" in rendered["prompt"]
    assert player.ids["<|tool_call_start|>"] in rendered["ids"]


def test_a_longer_history_keeps_the_ids_that_were_made_up():
    player = Player("list-with-ids")
    first, second = (player.prompt({"messages": m})["prompt"] for m in (ROUND, ROUND + ROUND[1:]))
    assert second.startswith(first) and '"id": "call00001"' in second


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        ({}, "  "),
        ({"enable_thinking": True}, "True True "),
        ({"reasoning_effort": "high"}, "True True high"),
        ({"reasoning_effort": "none"}, "False False low"),
        ({"reasoning_effort": "high", "enable_thinking": False, "thinking": 1}, "False 1 high"),
    ],
)
def test_the_switch_for_reasoning_gets_each_familys_name(tmp_path, given, wanted):
    template = tmp_path / "t.jinja"
    template.write_text("{{ enable_thinking }} {{ thinking }} {{ reasoning_effort }}")
    assert Player(template).prompt(given)["prompt"] == wanted


def test_text_that_would_come_after_the_results_goes_before_the_calls(tmp_path):
    template = tmp_path / "t.jinja"
    template.write_text(
        "{{ tools | tojson }}{% for m in messages if m.role != 'tool' %}{{ m.reasoning_content }}"
        "{% for call in m.tool_calls %}<call>{{ call.function | tojson }}</call>{% endfor %}"
        "{% if m.tool_calls %}<|tool_response>{{ messages[2].content if messages[2] }}{% endif %}"
        "{{ m.content }}{% endfor %}"
    )
    prompt = Player(template).prompt({"messages": ROUND, "tools": TOOLS})["prompt"]
    assert "Well?So.<call>" in prompt and prompt.endswith("</call><|tool_response>Fine")


def test_a_missing_description_adds_no_turn():
    tools = [{"name": "get"}]
    prompt = Player("bare-json").prompt({"messages": [*ROUND, QUESTION], "tools": tools})["prompt"]
    assert "get: {" in prompt and "Fine<|im_end|><|im_start|>user" in prompt
