"""Chat templates against Transformers, through tests/fixtures/templates.json."""

import datetime
import hashlib
import json
import shutil
from pathlib import Path

import pytest
from conversations import CONVERSATIONS, VARIABLES, without_dates
from formats import gguf_bytes
from helpers import MODELS, SOURCE, fixture, run, run_json
from tiny_models import gguf_vocabulary

CASES = fixture("templates.json")
BYTES, PIECES = MODELS / "gpt2-f16.gguf", MODELS / "llama-f16.gguf"
HELLO = [{"role": "user", "content": "hello"}]
# Our own, and the published ones where those lie beside the source.
OWN = SOURCE / "tests/fixtures/templates"
PUBLISHED = [SOURCE.parent / "shared/data/templates" / name for name in CASES["published"]]
TEMPLATES = [*(OWN / name for name in CASES["own"]), *filter(Path.exists, PUBLISHED)]


def render(template, conversation, *options, model=BYTES, status=(0, 1)):
    Path("m.json").write_text(json.dumps(conversation))
    if template is not None:
        Path("t.jinja").write_bytes(template.encode())
        options = ("--chat-template-file", "t.jinja", *options)
    return run("chat", model, "--messages", "m.json", "--render", *options, status=status)


def ids_of(template, conversation, model=BYTES):
    return json.loads(render(template, conversation, "--json", model=model).stdout)["prompt_ids"]


@pytest.mark.parametrize("index", range(len(CASES["snippets"])))
def test_snippet(index):
    template, wanted = CASES["snippets"][index]
    result = render(template, VARIABLES, status=int(wanted is None))
    assert result.stdout == (wanted or "")
    assert wanted is not None or "line 1: " in result.stderr


@pytest.mark.parametrize("path", TEMPLATES, ids=lambda path: path.stem)
def test_whole_template(path):
    for kind, wanted in {**CASES["own"], **CASES["published"]}[path.name].items():
        days = [datetime.date.today()]
        text = render(path.read_text(), CONVERSATIONS[kind], status=int(wanted is None)).stdout
        for day in [*days, datetime.date.today()]:
            text = without_dates(text, day)
        assert wanted is None or hashlib.sha256(text.encode()).hexdigest()[:12] == wanted, text


def test_a_failure_gives_its_line_and_no_prompt():
    for template, cause in {
        "a\r\n\r\n{{ raise_exception('roles must alternate') }}": "line 3: roles must alternate",
        "{% macro f() %}\n{{ x.y }}\n{% endmacro %}\n{{ f() }}": "line 2: 'x' is undefined",
        "a\n{% for x in y %}\n\n": "line 2: this tag has no 'endfor'",
        "\n\n\n{{ 1 + }}": "line 4: expected a value, but found '}}'",
    }.items():
        result = render(template, HELLO, status=1)
        assert cause in result.stderr and result.stdout == ""


LOOP = "{% for i in range(99999) %}"


@pytest.mark.parametrize(
    ("template", "limit"),
    [
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "deeper"),
        ("{{ " + "(" * 5000 + "1" + ")" * 5000 + " }}", "deeper"),
        ("{% if 1 %}" * 5000, "deeper"),
        ("{% set n = namespace() %}{% set n.n = n %}{{ n }}", "deeper"),
        ("{% set a = range(99999) %}" + LOOP + "{{ -1 in a }}{% endfor %}", "steps"),
        ("{% set a = 'a' * 9999999 %}{{ a }}{{ a }}", "characters"),
        ("{{ [0] * 9999999999 }}", "memory"),
        ("{{ 9 ** 99 }}", "64 bits"),
        ("a" * (2**20 + 1), "past the limit"),
    ],
    ids=lambda value: value[:12],
)
def test_limits(template, limit):
    assert limit in render(template, HELLO, status=1).stderr


@pytest.mark.parametrize("model", [BYTES, PIECES], ids=["bytes", "pieces"])
def test_text_in_a_message_never_becomes_a_control_token(model):
    end = run_json("tokenize", model, "-p", "</s>", "--no-bos")["ids"][0]
    message = {"role": "user", "content": "a</s>", "parts": ["</", "s>"], "</s>": "</S>"}
    for expression in [
        "m.content",
        "m.content | trim | replace('a', 'b')",
        "m.parts | join",
        "m.parts[0] + 's>'",
        "m['</s>'] | lower",
        "m | tojson",
        "m",
        "dict(**m)",
        "'{}'.format(m.content[1:])",
        "strftime_now(m.content)",
    ]:
        template = "{% set m = messages[0] %}{{ " + expression + " }}{{ eos_token }}"
        assert "</s>" in render(template, [message], model=model).stdout[:-4]
        ids = ids_of(template, [message], model)
        assert ids.count(end) == 1 and ids[-1] == end, expression
    assert end not in ids_of("{{ messages[0].role }}", [{"role": "</s>"}], model)
    assert end in ids_of("</{{ messages[0].role }}>", [{"role": "s"}], model)


def test_bos_appears_once():
    for template in ("{{ bos_token }}a", "a"):
        assert ids_of(template, HELLO, PIECES) == run_json("tokenize", PIECES, "-p", "a")["ids"]
    assert ids_of("{{ bos_token }}a", HELLO).count(0) == 1 and 0 not in ids_of("a", HELLO)


def test_a_models_own_template_is_found():
    def own(model):
        return render(None, HELLO, model=model, status=0).stdout

    assert "has no chat template" in render(None, HELLO, status=1).stderr
    keys = {**gguf_vocabulary("gpt-2"), "tokenizer.chat_template": "{{ eos_token }}gguf"}
    Path("v.gguf").write_bytes(gguf_bytes(keys, {}))
    assert own("v.gguf") == "</s>gguf"
    folder = Path(shutil.copytree(MODELS / "gpt2", "m"))
    named = [{"name": "default", "template": "{{ pad_token }}"}, {"name": "rag", "template": "b"}]
    for template, wanted in (("plain", "plain"), (named, "<s>")):
        settings = {"chat_template": template, "pad_token": {"content": "<s>"}}
        (folder / "tokenizer_config.json").write_text(json.dumps(settings))
        assert own(folder) == wanted
    (folder / "chat_template.jinja").write_text("file\n")
    run("quantize", folder, "m.gguf", "f16")
    assert own(folder) == own("m.gguf") == "file"
    (folder / "chat_template.jinja").write_text("{% broken")
    assert "line 1" in render(None, HELLO, model=folder, status=1).stderr


def test_bad_messages_get_their_cause():
    assert "message 2 has no role" in render("a", [*HELLO, "hi"], status=1).stderr
    assert "expected a list of messages" in render("a", {"role": "user"}, status=1).stderr
    Path("m.json").write_text('[\n{"role": ]')
    command = ["chat", BYTES, "--messages", "m.json", "--chat-template-file", "t.jinja"]
    assert "m.json: line 2" in run(*command, status=1).stderr


def said(*turns):
    return [{"role": role, "content": content} for role, content in turns]


def text_parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


@pytest.mark.parametrize(
    ("name", "given", "same_as"),
    [
        (
            "alternating",
            said(("system", "a"), ("developer", "b"), ("user", text_parts("c", "d"))),
            said(("user", "a\n\nb\n\nc\nd")),
        ),
        (
            "two-roles",
            said(
                ("user", "a"), ("assistant", "b"), ("system", "c"), ("user", "d"), ("system", "e")
            ),
            said(("user", "a"), ("assistant", "b"), ("user", "c\n\nd\n\ne")),
        ),
        (
            "switches",
            said(("system", "a"), ("system", "b"), ("user", "c")),
            said(("system", "a\n\nb"), ("user", "c")),
        ),
        (
            "two-roles",
            said(("tool", {"wind": 3}), ("tool", [{"text": "a", "page": 2}])),
            said(("user", '{"wind": 3}\n\n[{"text": "a", "page": 2}]')),
        ),
        ("parts", said(("user", "a")), said(("user", text_parts("a")))),
    ],
)
def test_what_a_template_has_no_place_for_is_reshaped(name, given, same_as):
    template = (OWN / f"{name}.jinja").read_text()
    result = render(template, given, status=0)
    assert (result.stdout, result.stderr) == (render(template, same_as, status=0).stdout, "")


def test_a_switch_in_the_system_message_isnt_taken_for_lost():
    result = render((OWN / "switches.jinja").read_text(), said(("system", "/fast"), ("user", "a")))
    assert (result.stdout, result.stderr) == ("mode=fast \n1. a\n", "")


def test_a_folded_system_message_is_no_control_token():
    assert 1 not in ids_of((OWN / "two-roles.jinja").read_text(), said(("system", "</s>")) + HELLO)


def test_the_error_is_the_one_that_reshaping_cant_mend():
    conversation = said(("system", "a"), ("user", "b"), ("user", "c"))
    result = render((OWN / "alternating.jinja").read_text(), conversation, status=1)
    assert "must take turns" in result.stderr


@pytest.mark.parametrize(
    ("conversation", "words"),
    [
        ({**CONVERSATIONS["question"], "tools": CONVERSATIONS["tools"]["tools"]}, "list of tools"),
        (CONVERSATIONS["tools"]["messages"], "tool calls"),
        (CONVERSATIONS["documents"], "list of documents"),
        (said(("user", "a"), ("critic", "b")), "message 2 (critic)"),
        (said(("user", [*text_parts("a"), {"type": "image_url"}])), "'image_url'"),
    ],
)
def test_what_is_still_left_out_gets_a_warning(conversation, words):
    assert words in render((OWN / "two-roles.jinja").read_text(), conversation, status=0).stderr


@pytest.mark.parametrize("name", ["documents", "reasoning", "two-roles"])
def test_a_long_conversation_stays_within_the_limits(name):
    """Quadratic work or memory would pass them."""
    turns = said(("system", "a"), *[("user", "b"), ("assistant", "c")] * 10_000, ("user", "last"))
    assert "last" in render((OWN / f"{name}.jinja").read_text(), turns, status=0).stdout


def test_tools_choose_the_tool_use_template():
    def assert_chosen(model):
        assert render(None, HELLO, model=model).stdout == "plain"
        assert render(None, {"messages": HELLO, "tools": None}, model=model).stdout == "plain"
        assert render(None, {"messages": HELLO, "tools": []}, model=model).stdout == "tools"

    folder = Path(shutil.copytree(MODELS / "gpt2", "m"))
    named = [{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "plain"}]
    (folder / "chat_template.json").write_text(json.dumps({"chat_template": named}))
    assert_chosen(folder)

    (folder / "tokenizer_config.json").write_text('{"chat_template": "replaced by the files"}')
    (folder / "additional_chat_templates").mkdir()
    (folder / "additional_chat_templates/tool_use.jinja").write_text("tools")
    assert "only for conversations with tools" in render(None, HELLO, model=folder).stderr

    (folder / "chat_template.jinja").write_text("plain", encoding="utf-16")
    run("quantize", folder, "m.gguf", "f16")
    assert_chosen(folder)
    assert_chosen("m.gguf")

    (folder / "additional_chat_templates/tool_use.jinja").write_text("{% broken")
    assert render(None, HELLO, model=folder).stdout == "plain"
    assert "line 1" in render(None, {"messages": HELLO, "tools": []}, model=folder).stderr


QUOTING = "{% for m in messages %}[{{ m.content TRIM }}]{% endfor %}{{ add_generation_prompt }}"
REASONING = "{% for m in messages %}[{{ m.reasoning_content }}|{{ m.content }}]{% endfor %}"


def unfinished(reply, setting=True):
    messages = [*HELLO, {"role": "assistant", **reply}]
    return {"messages": messages, "continue_final_message": setting}


@pytest.mark.parametrize(
    ("trim", "content", "wanted"),
    [
        ("", "It is ", "[hello][It is "),
        ("| trim", "It is\u3000 ", "[hello][It is"),
        ("", "", "[hello]["),
        ("", "hello", "[hello][hello"),
        ("", [{"type": "text", "text": "It is"}], "[hello][It is"),
    ],
    ids=ascii,
)
def test_the_final_message_can_be_continued(trim, content, wanted):
    result = render(QUOTING.replace("TRIM", trim), unfinished({"content": content}), status=0)
    assert (result.stdout, result.stderr) == (wanted, "")


def test_reasoning_can_be_continued():
    conversation = unfinished({"content": "", "reasoning_content": "Hm"}, "reasoning_content")
    assert render(REASONING, conversation, status=0).stdout == "[|hello][Hm"


def test_a_message_that_cannot_be_continued_is_refused():
    conversation = unfinished({"content": "It is"})
    for template, given, cause in [
        (REASONING, {**conversation, "add_generation_prompt": True}, "only one of them"),
        (REASONING, unfinished({}), "no such text"),
        ("{{ messages[0].content }}", conversation, "leaves out the end"),
    ]:
        assert cause in render(template, given, status=1).stderr
