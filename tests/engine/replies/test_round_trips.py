"""A reply that a template rendered parses back to the same message, however it is cut."""

import functools
import itertools
import json
import os.path
import random

import pytest
from playing import (
    CALLED,
    ENDED,
    MARKINGS,
    QUESTION,
    RANDOM,
    REQUIRED,
    TEMPLATES,
    TOOLS,
    VERBATIM,
    Message,
    Player,
    call,
    message_of,
    request,
    script,
    tool,
)

REASONING = "Um, é < 2\n\nso 😀."
TEXT = "Sí: a < b,\n  and {c} [d]."
ARGUMENTS = {
    "zip": "007",
    "city": 'Tromsø "N"\n\\ <b> 😀',
    "days": -3,
    "metric": True,
    "where": {"at": [1.5, "x", False]},
    "note": None,
}
CALLS = [["get", ARGUMENTS], ["get_time", {}]]
SETTINGS = {"tools": TOOLS, "enable_thinking": True}

each_template = pytest.mark.parametrize("template", TEMPLATES, ids=lambda path: path.stem)


def cut_out_reply(player, opening, whole):
    """What the model would have written, had it been given the opening."""
    opening, whole = (text.rpartition(QUESTION["content"])[2] for text in (opening, whole))
    shared = os.path.commonprefix([opening, whole])
    if shared.rfind("<") > shared.rfind(">"):
        shared = shared[: shared.rfind("<")]

    reply = whole[len(shared) :]
    return reply[: min(reply.find(end) if end in reply else len(reply) for end in player.ends)]


@functools.cache
def render_reply(template, text, call_count):
    """Gives the settings, the reply, and the part of the message that the template kept."""
    player, calls = Player(template), CALLS[:call_count]
    made = [call(name, json.dumps(arguments), f"call_{name}") for name, arguments in calls]
    turn = {
        "role": "assistant",
        "content": text,
        "reasoning_content": REASONING,
        "tool_calls": made,
    }
    whole = {**SETTINGS, "messages": [QUESTION, turn], "add_generation_prompt": False}
    unthinking = {**SETTINGS, "enable_thinking": False}
    results = player.run(request(SETTINGS), request(unthinking), request(whole))
    assert not any("error" in result for result in results), results
    opening, plain_opening, rendered = (result["prompt"] for result in results)

    settings = SETTINGS
    if REASONING not in rendered:
        settings, opening = unthinking, plain_opening
    reply = cut_out_reply(player, opening, rendered)

    wanted = Message(REASONING * (REASONING in reply), text * (text in reply))
    wanted.calls = [[name, arguments] for name, arguments in calls if name in reply]
    if f"{REASONING}\n\n{TEXT}" in reply:
        wanted.reasoning, wanted.text = f"{REASONING}\n\n{TEXT}", ""
    assert wanted.calls[:1] == calls[:1] and (calls or wanted.text)
    return settings, reply, wanted


def splits(player, units, step):
    """Byte by byte, cut in two at each place, and cut at random."""
    yield units
    for place in range(0, len(units), step):
        yield player.joined(units[:place]) + player.joined(units[place:])

    chance = random.Random(len(units))
    for _ in range(10):
        places = [0, *sorted(chance.sample(range(len(units)), len(units) // 4)), len(units)]
        yield [id for a, b in itertools.pairwise(places) for id in player.joined(units[a:b])]


def is_start_of(part, whole, reply):
    """What was held back for a marker that might have followed is given up at an early end."""
    part = part.removesuffix("\ufffd")
    shared = os.path.commonprefix([part, whole])
    return part[len(shared) :] in reply


def assert_early_end(part, whole, reply, markers):
    for said, meant in ((part.reasoning, whole.reasoning), (part.text, whole.text)):
        assert is_start_of(said, meant, reply), (said, meant)
        assert not any(marker in said for marker in markers), said

    for (name, arguments), (whole_name, whole_arguments) in zip(
        part.calls, whole.calls, strict=False
    ):
        assert name == whole_name and whole_arguments.startswith(arguments)
    assert len(part.calls) <= len(whole.calls)


@pytest.mark.slow
@each_template
@pytest.mark.parametrize(("marking", "calls"), [("spelled", 0), *((name, 2) for name in MARKINGS)])
def test_a_reply_cut_anywhere_parses_back(template, marking, calls):
    player = Player(template, marking)
    settings, reply, wanted = render_reply(template, TEXT, calls)
    units = player.units(reply)

    # Markers that are tokens leave no new places to cut at, so a sample of them does.
    step = 1 if marking == "spelled" else 7
    wholes = [script([*ids, player.end]) for ids in splits(player, units, step)]
    parts = [script(units[:place]) for place in range(0, len(units), step)]
    masked = [script([*units, player.end], masked=True)]
    parsed, cut, bound, verbatim = player.run(
        request(settings, wholes),
        request(settings, parts),
        request(settings, masked),
        request(settings, masked, flags=VERBATIM),
    )

    whole = message_of(parsed["plays"][0])
    assert whole.decoded() == wanted
    for play in parsed["plays"] + bound["plays"]:
        assert (message_of(play), play["end"]) == (whole, CALLED if calls else ENDED)
    for play in cut["plays"]:
        assert_early_end(message_of(play), whole, reply, player.markers)

    assert not calls or bound["plays"][0]["pieces"] > 10, "arguments stream"
    assert message_of(verbatim["plays"][0]).calls == whole.calls
    if marking == "spelled":
        assert "".join(text for kind, text in verbatim["plays"][0]["events"] if kind < 5) == reply


@each_template
@pytest.mark.parametrize("marking", MARKINGS)
def test_a_rendered_call_is_accepted_by_its_constraint(template, marking):
    player = Player(template, marking)
    requests, wanted = [], []
    is_generic = (
        "<tool_call>" not in template.read_text()
        and "<tool_call>" in render_reply(template, "", 1)[1]
    )
    for count, name in ((1 if is_generic else 2, None), (1, "get"), (1, "get_time")):
        settings, reply, message = render_reply(template, "", count)
        units = player.units(reply)
        plays = [script([*ids, player.end], masked=True) for ids in (units, player.joined(units))]
        requests.append(request(settings, plays, tool_choice=REQUIRED, tool_name=name))
        wanted.append(message)

    required, named, other = player.run(*requests)
    for result, message in ((required, wanted[0]), (named, wanted[1])):
        for play in result["plays"]:
            assert (message_of(play).decoded(), play["end"]) == (message, CALLED)
    assert all(play["refused"] for play in other["plays"])


@each_template
def test_whatever_the_constraint_allows_is_a_valid_call(template):
    schemas = {
        "unit": {"type": "string", "enum": ["c", "7"]},
        "count": {"type": "integer", "minimum": 1, "maximum": 40},
        "flags": {"type": "array", "items": {"type": "boolean"}, "maxItems": 2},
        "word": {"type": "string", "maxLength": 5},
    }
    settings = {"tools": [tool("set", ["unit", "count"], **schemas)], "enable_thinking": False}
    player = Player(template)
    closers = [player.end, *(player.ids[m] for m in player.markers), *b'"}]),<']
    plays = [script([RANDOM] * 3000, masked=True)] * 8
    options = {"tool_choice": REQUIRED, "tool_name": "set", "most_reasoning_tokens": 5}
    (result,) = player.run(request(settings, plays, favourites=closers, **options))

    for play in result["plays"]:
        message = message_of(play).decoded()
        ((name, arguments),) = message.calls
        assert (play["end"], name, message.text) == (CALLED, "set", "")
        assert arguments["unit"] in ("c", "7") and arguments["count"] in range(1, 41)
        assert all(flag in (True, False) for flag in arguments.get("flags", []))
        assert len(arguments.get("word", "")) <= 5 and set(arguments) <= set(schemas)
