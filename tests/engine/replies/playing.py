"""Makes a vocabulary for a template, and plays replies through play_replies.c."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path

from formats import gguf_bytes
from helpers import BUILD, SOURCE, run

OWN = SOURCE / "tests/fixtures/reply_formats"
PUBLISHED = sorted((SOURCE.parent / "shared/data/templates").glob("*.jinja"))
TEMPLATES = [*sorted(OWN.glob("*.jinja")), *PUBLISHED]

NORMAL, CONTROL, ADDED = 1, 3, 4
TEXT, REASONING, CALL, ARGUMENTS = 3, 4, 5, 6
CUT, ENDED, CALLED, STOPPED = 0, 1, 2, 3
IGNORE_END, ONE_CALL, VERBATIM = 1, 8, 16
NONE, REQUIRED = 1, 2
SCHEMA, REGEX = 1, 2
RANDOM = -1

# How a vocabulary holds the markers: as tokens of either type, or not at all.
MARKINGS = {"control": CONTROL, "added": ADDED, "spelled": None}
MARKER = re.compile(r"""<\|"\|>|</?[|｜]?[\w▁:|｜]+>|\[/?[A-Z_]{4,}\]""")
# Those that the formats' table adds to a template's own.
MORE_MARKERS = "<tool_call> </tool_call> <|tool_call_start|> <|tool_call_end|> <|python_tag|>"
MORE_MARKERS += " <|constrain|> <think> </think>"
ENDS = "<|im_end|> <|eot_id|> <|eom_id|> <|end_of_text|> <|call|> <|return|> <turn|> </s>"
ENDS += " <|tool_response> <end_of_turn> <｜end▁of▁sentence｜>"
PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
OTHERS = [byte for byte in range(256) if byte not in PRINTABLE]
LETTERS = {byte: byte for byte in PRINTABLE} | {byte: 256 + i for i, byte in enumerate(OTHERS)}


def tool(name, required=(), **properties):
    properties = {key: {"description": key, **schema} for key, schema in properties.items()}
    parameters = {"type": "object", "properties": properties, "required": list(required)}
    function = {"name": name, "description": f"Does {name}.", "parameters": parameters}
    return {"type": "function", "function": function}


def call(name, arguments, id="call_1"):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


QUESTION = {"role": "user", "content": "Well?"}
TOOLS = [
    tool(
        "get",
        ["city"],
        city={"type": "string"},
        zip={"type": "string"},
        days={"type": "integer"},
        metric={"type": "boolean"},
        where={"type": "object", "properties": {"at": {"type": "array"}}},
        note={"anyOf": [{"type": "string"}, {"type": "null"}]},
    ),
    tool("get_time"),
]


OSLO = ["get", {"city": "Oslo"}]
TAGGED_CALL = '<tool_call>\n{"name": "get", "arguments": {"city": "Oslo"}}\n</tool_call>'


@dataclass
class Message:
    reasoning: str = ""
    text: str = ""
    calls: list = field(default_factory=list)  # of [name, the arguments' text]

    def decoded(self):
        calls = [[name, json.loads(arguments)] for name, arguments in self.calls]
        return Message(self.reasoning, self.text, calls)


def message_of(play):
    message = Message()
    for kind, text in play["events"]:
        if kind == REASONING:
            message.reasoning += text
        elif kind == TEXT:
            message.text += text
        elif kind == CALL:
            message.calls.append([text, ""])
        else:
            message.calls[-1][1] += text
    return message


class Player:
    """Its vocabulary has every byte, and gains a token for each piece that a reply is cut into."""

    def __init__(self, template, marking="control", ends=()):
        self.template = template if isinstance(template, Path) else OWN / f"{template}.jinja"
        source = self.template.read_text()
        self.ends = [*ENDS.split(), *ends]
        if "<|return|>" not in source:
            self.ends.append("<|end|>")

        self.types = dict.fromkeys(["<s>", *self.ends], CONTROL)
        self.markers = sorted(set(MARKER.findall(source + MORE_MARKERS)) - set(self.types))
        if MARKINGS[marking]:
            self.types |= dict.fromkeys(self.markers, MARKINGS[marking])
        longest_first = sorted(self.types, key=len, reverse=True)
        self.whole = re.compile("({})".format("|".join(map(re.escape, longest_first))))

        self.ids = {bytes([byte]): byte for byte in range(256)}
        self.ids |= {spelling: 256 + i for i, spelling in enumerate(self.types)}
        self.end = self.ids["</s>"]

    def units(self, text):
        """The ids of a text at its finest: markers that are tokens, and single bytes."""
        parts = enumerate(self.whole.split(text))
        return [id for i, part in parts for id in ([self.ids[part]] if i % 2 else part.encode())]

    def piece(self, data):
        # The tokenizer would take an ordinary token like <|word|> for a control token.
        if not data or re.fullmatch(rb"<\|[a-zA-Z].*\|>|<\|turn>|<bos>", data, re.DOTALL):
            return list(data)
        return [self.ids.setdefault(data, len(self.ids))]

    def joined(self, units):
        """The same text at its coarsest."""
        ids, data = [], b""
        for id in units:
            if id < 256:
                data += bytes([id])
            else:
                ids, data = [*ids, *self.piece(data), id], b""
        return ids + self.piece(data)

    def run(self, *requests):
        tokens = [
            entry if isinstance(entry, str) else entry.decode("latin-1").translate(LETTERS)
            for entry in self.ids
        ]
        keys = {
            "model": "gpt2",
            "pre": "gpt-2",
            "tokens": tokens,
            "token_type": [self.types.get(entry, NORMAL) for entry in self.ids],
            "merges": ["a b"],
            "bos_token_id": self.ids["<s>"],
            "eos_token_id": self.end,
        }
        keys = {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
        Path("words.gguf").write_bytes(gguf_bytes({"general.architecture": "llama", **keys}, {}))

        stdin = json.dumps(requests).encode()
        program = BUILD / "tests/.libs/play_replies"
        arguments = ("words.gguf", self.template, len(tokens))
        return json.loads(run(*arguments, stdin=stdin, program=program).stdout)

    def prompt(self, conversation, **options):
        return self.run(request(conversation, **options))[0]

    def play(self, reply, conversation=None, masked=True, is_cut=False, **options):
        """One reply, a byte at a time. In one piece it must give the same."""
        units = self.units(reply)
        end = [] if is_cut else [self.end]
        plays = [script(ids + end, masked) for ids in (units, self.joined(units))]
        result = self.run(request(conversation or {"tools": TOOLS}, plays, **options))[0]
        assert "error" not in result, result
        fine, coarse = result["plays"]
        if not fine["refused"] and not coarse["refused"]:
            assert (message_of(fine), fine["end"]) == (message_of(coarse), coarse["end"])
        return fine

    def parse(self, reply, conversation=None, **options):
        play = self.play(reply, conversation, **options)
        assert not play["refused"], f"refused after {play['used']} tokens"
        return message_of(play).decoded()

    def refuses(self, reply, conversation=None, **options):
        return self.play(reply, conversation, **options)["refused"]


def script(ids, masked=False):
    return {"ids": ids, "masked": masked}


def request(conversation, plays=(), **options):
    conversation = json.dumps({"messages": [QUESTION], **conversation})
    return {"conversation": conversation, "plays": list(plays), **options}
