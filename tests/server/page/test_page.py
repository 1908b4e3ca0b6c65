"""The web page, in headless Chromium, against a server of scripted models."""

import base64
import contextlib
import json
from pathlib import Path

import pytest
from browsing import CONTROL, ENTER, ESCAPE, PHONE, RELEASE, SHIFT, UP, WIDE, Page, chromium
from helpers import SANITIZED
from relay import relaying
from serving import GREETING, MODEL, TEMPLATE, THOUGHT, serving, write_model, write_scripted
from sighted_families import drawing

pytestmark = [
    pytest.mark.slow(seconds=20),
    pytest.mark.xdist_group("page"),
    pytest.mark.skipif(SANITIZED, reason="the page is the same in every build"),
]

CODE = 'if a < b:\n    print("' + "wide " * 30 + '")'
MARKDOWN = f"""\
## Plan

Some **bold**, *slanted* and `a < b` text &amp; [a link](https://example.com/?a=1&b=2), in setup.py.

3. three
4. four
   - inner

> quoted \\(a*b*c\\)

| Left | Right |
|---|--:|
| {"long" * 30} | 2 |

```python
{CODE}
```

[Defined later][last].

[last]: https://example.com/last
"""

HOSTILE_NAME = "<img src=x onerror=document.title=1>"
HOSTILE_LINES = [
    "<script>document.title = 1</script>",
    "<img src=x onerror=document.title=1> <b>bold</b>",
    "[a](javascript:document.title=1) [b](JaVaScRiPt:1) <javascript:1>",
    "[c](data:text/html,1) ![d](data:image/png;base64,AA) [e](/status) [f](//example.com)",
]
HOSTILE = "\n\n".join(
    [*HOSTILE_LINES, "![cat](https://example.com/cat.png)", "```<i>\n</pre>\n```"]
)

REPLIES = ".reply > .markdown"


def write_speaker(name, text):
    """A model that says the text, in 20 tokens."""
    size = len(text) // 20 + 1
    words = [text[at : at + size].replace(" ", "▁") for at in range(0, len(text), size)]
    write_model(*words, keys={"tokenizer.chat_template": TEMPLATE})
    return Path(MODEL).rename(f"{name}.gguf")


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture(scope="module")
def relay(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    settings = folder / "tests.ini"
    settings.write_text("[host]\ndisable = cuda, hip, vulkan, opencl\n")

    with contextlib.ExitStack() as stack:
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(folder)
            models = [write_scripted("greeter", length=256), write_scripted("thinker")]
            models += [write_speaker("writer", MARKDOWN), write_speaker(HOSTILE_NAME, HOSTILE)]
            server = stack.enter_context(serving(*models, "-b", 16, "--config", settings))
        yield stack.enter_context(relaying(server.address))


@pytest.fixture
def page(browser, relay):
    relay.reset()
    opened = Page(browser)
    opened.resize(*WIDE)
    browser.get(relay.url)
    opened.until(lambda: opened.value("#model"), "greeter")
    yield opened
    opened.leave()
    assert opened.problems() == []


def expect_refused_requests(page):
    """The browser itself logs each request that fails. The page must add nothing."""
    problems = page.problems()
    assert problems and all("Failed to load resource" in problem for problem in problems), problems


def contents(order):
    return [message["content"] for message in order["messages"]]


def test_a_reply_streams_and_can_be_stopped(page, relay):
    # The pause falls inside the bytes of a character.
    relay.pause_at = "ö".encode()[:1]
    page.type("Hi", SHIFT, ENTER, RELEASE, "there", ENTER)
    page.expect(REPLIES, "Hello")
    page.type("Next", ENTER)
    assert page.value("#draft") == "Next"

    relay.pause_at = None
    page.expect(REPLIES, GREETING)
    page.expect_within(".facts", "greeter · 6 tokens · ")
    assert page.texts(".bubble") == ["Hi\nthere"]

    relay.pause_at = b"data"
    page.type(ENTER)
    page.expect(".note .working", "Waiting for the model")
    page.until(lambda: len(relay.orders), 2)
    assert contents(relay.orders[1]) == ["Hi\nthere", GREETING, "Next"]
    page.type(ESCAPE)
    page.expect(".note:not(:empty)", "Stopped.")
    page.until(lambda: relay.departures, 1)

    relay.pause_at = b'"role"'
    page.start("More")
    page.expect_within(".note .working", "Reading ")
    assert contents(relay.orders[2])[2:] == ["Next\n\nMore"]
    page.press("Stop")
    page.until(lambda: relay.departures, 2)


def test_enter_in_a_composition_sends_nothing(page, relay):
    composition = {"text": "にほん", "selectionStart": 3, "selectionEnd": 3}
    page.browser.execute_cdp_cmd("Input.imeSetComposition", composition)
    enter = {"type": "rawKeyDown", "key": "Enter", "windowsVirtualKeyCode": 13}
    page.browser.execute_cdp_cmd("Input.dispatchKeyEvent", enter)
    assert page.texts(".bubble") == []

    page.paste("日本")
    page.type(ENTER)
    page.expect(REPLIES, GREETING)
    assert contents(relay.orders[0]) == ["日本"]


def test_markdown(page):
    page.choose("#model", "writer")
    page.say("Hi")
    for selector, texts in {
        "h2": ["Plan"],
        "strong, em, p code": ["bold", "slanted", "a < b", r"\(a*b*c\)"],
        "a[href='https://example.com/?a=1&b=2'][rel~=noreferrer]": ["a link"],
        "a": ["a link", "Defined later"],
        "ol[start='3'] ul > li": ["inner"],
        "blockquote": [r"quoted \(a*b*c\)"],
        ".right": ["Right", "2"],
        ".code-bar": ["python"],
        "pre": [CODE],
    }.items():
        assert page.texts(f".markdown :is({selector})") == texts
    assert "text & a link" in page.texts(REPLIES)[0]

    allowed = {"permissions": ["clipboardSanitizedWrite"]}
    page.browser.execute_cdp_cmd("Browser.grantPermissions", allowed)
    page.press("Copy code")
    page.expect("#announcer", "Copied")
    page.find("#draft").send_keys(CONTROL, "v")
    assert page.value("#draft") == CODE

    # As from another machine, over plain HTTP.
    page.run("Object.defineProperty(window, 'isSecureContext', {value: false})")
    page.press("Copy")
    page.find("#draft").send_keys(CONTROL, "av")
    assert page.value("#draft") == MARKDOWN


def test_without_the_parser_replies_are_plain_text(page):
    command = page.browser.execute_cdp_cmd
    command("Network.enable", {})
    command("Network.setBlockedURLs", {"urls": ["*/markdown-it.js"]})
    page.browser.refresh()
    command("Network.setBlockedURLs", {"urls": []})

    page.choose("#model", "writer")
    page.say("Hi")
    assert page.texts(".reply > .plain") == [MARKDOWN.strip()]


def test_streamed_markdown_is_the_same_as_whole_and_costs_little(page):
    script = """return import("./chat/markdown.js").then(({MarkdownView}) => {
        const [text, long] = arguments;
        const streamed = new MarkdownView();
        const wrong = [];
        let first;
        for (let end = 1; end <= text.length; end++) {
            const whole = new MarkdownView();
            whole.show(text.slice(0, end), true);
            streamed.show(text.slice(0, end), false);
            if (!streamed.root.isEqualNode(whole.root)) wrong.push(text.slice(0, end));
            if (end === 5) first = streamed.root.firstChild;
        }

        const prototype = markdownit.prototype, parse = prototype.parse;
        let parsed = 0;
        prototype.parse = function (source, env) {
            parsed += source.length;
            return parse.call(this, source, env);
        };
        const view = new MarkdownView();
        for (let end = 0; end < long.length; end += 100) view.show(long.slice(0, end), false);

        view.show("**".repeat(2000) + "deep" + "**".repeat(2000), true);
        const depth = view.root.querySelectorAll("strong").length;
        return [wrong, first === streamed.root.firstChild, parsed, depth];
    })"""
    tricky = "Title\r\n===\n\n- a\n\n- b\n\n  c\n\n1. x\n\n10. y\n\n"
    tricky += "text\n#tag\n***bold***\n\n    code\n"
    text = MARKDOWN.partition("[Defined")[0] + tricky
    long = "A paragraph of a few words.\n\n" * 500
    wrong, keeps_nodes, parsed, depth = page.run(script, text, long)
    assert wrong == [] and keeps_nodes
    assert len(long) < parsed < 3 * len(long)
    assert 0 < depth <= 40


def test_hostile_text_stays_text(page):
    page.choose("#model", HOSTILE_NAME)
    page.say(HOSTILE_NAME)
    assert page.texts(".markdown > p") == [*HOSTILE_LINES, "Image: cat"]
    assert page.texts(".markdown a") == ["Image: cat"]
    assert page.texts(".code-bar, pre") == ["<i>", "</pre>"]
    assert page.texts(".bubble, #chats a") == [HOSTILE_NAME] * 2
    assert page.texts(".facts")[0].startswith(HOSTILE_NAME)

    page.click("#to-status")
    page.expect_within("#status h3", HOSTILE_NAME)
    assert page.run("return document.querySelectorAll('img[src=x], body script, b, i').length") == 0
    assert page.browser.title == f"{HOSTILE_NAME} · Backplane"


def test_reasoning_and_settings(page, relay):
    page.choose("#model", "thinker")
    page.say("Hi")
    assert page.texts(REPLIES) == [GREETING] and THOUGHT not in page.texts(".reply")[0]
    page.click("summary")
    page.expect("details .markdown", THOUGHT)
    assert relay.orders[0].keys() == {"model", "messages", "stream", "return_progress"}

    page.choose("#model", "greeter")
    page.press("Settings")
    page.paste("Be brief.")
    page.choose("[name=reasoning_effort]", "none")
    page.choose("[name=theme]", "dark")
    page.find("[name=temperature]").send_keys("0")
    page.find("[name=max_tokens]").send_keys("-2", ENTER)
    assert page.texts("dialog h2") == ["Settings"]
    page.type(CONTROL, "a", RELEASE, "2", ENTER)

    page.browser.refresh()
    page.until(lambda: page.value("#model"), "greeter")
    assert page.run("return getComputedStyle(document.body).colorScheme") == "dark"
    page.say("Again")
    order = relay.orders[1]
    assert (order["temperature"], order["reasoning_effort"], order["max_tokens"]) == (0, "none", 2)
    assert contents(order) == ["Be brief.", "Hi", GREETING, "Again"] and "theme" not in order
    assert page.texts(REPLIES)[1] == "Hello"
    assert "cut at “Max tokens”" in page.texts(".note")[-1]


def test_editing_and_retrying_keep_earlier_versions(page, relay):
    page.say("One")
    page.say("Two")
    page.choose("#model", "thinker")
    page.press("Retry")
    page.expect(".reply .versions", "2 / 2")
    assert relay.orders[2] == {**relay.orders[1], "model": "thinker"}

    page.type(UP)
    page.type(" dropped", ESCAPE)
    page.click(".question:first-child [aria-label=Edit]")
    page.type(" more", ENTER)
    page.expect(".bubble", "One more")
    page.wait_for_reply()
    assert contents(relay.orders[3]) == ["One more"]

    page.press("Earlier version")
    assert page.texts(".bubble") == ["One", "Two"]
    assert page.texts(".versions") == ["1 / 2", "2 / 2"]
    page.type(ENTER)
    assert page.texts(".bubble") == ["One more"]


def test_failures_lose_nothing(page, relay):
    long = "x" * 300
    page.say(long)
    page.expect_within(".problem", "too long for the model")
    assert "256 tokens" in page.texts(".problem")[0] and page.texts(".bubble") == [long]
    page.say("Short")
    assert page.texts(REPLIES) == [GREETING] and page.texts(".versions") == ["2 / 2"]

    relay.pause_at = "ö".encode()
    page.start("Cut")
    page.expect(REPLIES, GREETING, "Hello")
    relay.is_down = True
    page.expect_within(".problem", "broke before the reply ended")
    assert page.texts(REPLIES)[1] == "Hello"
    page.click(".problem button")
    page.expect_within(".problem", "can’t be reached")

    relay.reset()
    page.click(".problem button")
    page.expect(REPLIES, GREETING, GREETING)
    page.expect(".reply .versions", "2 / 2")

    page.click("#new-chat")
    page.expect(".bubble")
    page.say("x" * (256 - len("<|user|><|end|><|assistant|>") - 3))
    assert "filled the model’s context" in page.texts(".note")[0]
    expect_refused_requests(page)


def test_history(page):
    page.say("First")
    page.click("#new-chat")
    page.expect(".bubble")
    page.say("Second")
    page.paste("unsent")

    damaged = {
        "chat.cut": '{"title": "Cut',
        "chat.odd": '{"title": 1, "messages": [null, 3, {"id": "a", "parent": "a"}]}',
        "chat.part": json.dumps({"messages": [{"id": "a", "content": "Kept", "updated": "x"}]}),
        "settings": '{"temperature": 99, "system": {}}',
    }
    for key, text in damaged.items():
        page.run("localStorage.setItem(...arguments)", f"backplane.{key}", text)
    page.browser.refresh()
    page.expect("#chats a", "Second", "First", "Untitled")
    assert page.texts(f".bubble, {REPLIES}") == ["Second", GREETING]
    assert page.value("#draft") == "unsent"

    page.click("#chats li:nth-child(2) a")
    page.expect(".bubble", "First")
    assert page.value("#draft") == ""
    page.click("#chats li:nth-child(2) [aria-label='Rename chat']")
    page.type("Renamed", ENTER)
    page.expect("#chats a", "Second", "Renamed", "Untitled")

    page.find("#search").send_keys("kept")
    page.expect("#chats a", "Untitled")
    page.find("#chats [aria-label='Delete chat']").send_keys(ENTER)
    page.browser.switch_to.alert.accept()
    page.browser.refresh()
    page.expect("#chats a", "Second", "Renamed")


def test_full_storage(page):
    page.say("Old " * 40)
    page.click("#new-chat")
    page.expect(".bubble")
    page.run("""for (let size = 1 << 22, count = 0; size; count++) {
        try { localStorage.setItem(count, "x".repeat(size)) } catch { size >>= 1 } }""")
    page.say("New")
    assert page.texts(REPLIES) == [GREETING] and "storage is full" in page.texts(".notice")[0]

    page.find("#chats [aria-label='Delete chat']").send_keys(ENTER)
    page.browser.switch_to.alert.accept()
    page.expect(".notice")
    page.browser.refresh()
    page.expect(REPLIES, GREETING)


def test_two_tabs_share_a_chat(page, relay):
    browser = page.browser
    relay.pause_at = "ö".encode()
    page.start("One")
    page.expect(REPLIES, "Hello")

    first, address = browser.current_window_handle, browser.current_url
    browser.switch_to.new_window("tab")
    try:
        browser.get(address)
        page.expect_within(".note", "another tab")
        relay.pause_at = None
        page.expect(REPLIES, GREETING)
        page.say("Two")
    finally:
        browser.close()
        browser.switch_to.window(first)

    page.expect(REPLIES, GREETING, GREETING)
    page.say("Three")
    assert contents(relay.orders[-1])[::2] == ["One", "Two", "Three"]


def test_the_key(browser):
    page = Page(browser)
    with serving(write_scripted("greeter"), BACKPLANE_API_KEY="sesame") as server:
        browser.get(server.url)
        page.expect("dialog h2", "This server needs a key")
        page.type(ESCAPE)
        page.expect_within(".notice", "needs a key")

        page.start("Hi")
        page.expect("dialog h2", "This server needs a key")
        page.type("wrong", ENTER)
        page.expect("dialog .problem", "The server didn’t accept that key.")
        page.type("sesame", ENTER)
        page.expect(REPLIES, GREETING)
        page.expect(".notice")

        page.click("#to-status")
        browser.refresh()
        page.expect_within("#status h3", "greeter")
        assert "sesame" not in page.run("return JSON.stringify(localStorage)")
        page.leave()
    expect_refused_requests(page)


def test_the_status_view(page, relay):
    def ask(path):
        return page.run("return fetch(arguments[0]).then((response) => response.json())", path)

    page.click("#to-status")
    page.expect_within(".card", "greeter\nloaded")
    order = json.dumps({"model": "greeter", "messages": [{"role": "user", "content": "Hi"}]})
    page.run("return fetch('v1/chat/completions', {method: 'POST', body: arguments[0]})", order)

    status = ask("status")
    engine = status["models"][0]["engine"]
    total = engine["status"]["generated_tokens"]
    page.expect_within(".card:first-of-type .tile:first-child", f" · {total} in all")
    card = page.texts(".card")[0]
    assert "Peak 0 ·" not in card and f"of {engine['cache_tokens']:,} tokens" in card
    assert "0 waiting" in card and engine["layout"]["partitions"][0]["reason"] in card

    device = status["devices"][0]
    [card] = [card for card in page.texts(".card") if card.startswith(device["name"])]
    assert device["description"] in card and device["reason"] in card and "greeter" in card

    relay.is_down = True
    page.expect_within(".notice", "can’t be reached")
    relay.is_down = False
    page.expect(".notice")
    expect_refused_requests(page)


def test_a_phone(page, relay):
    def overflowing():
        return page.run("""return [...document.querySelectorAll("body, main > *, #scroller")]
            .filter((part) => part.scrollWidth > part.clientWidth).map((part) => part.id)""")

    page.resize(*PHONE)
    page.choose("#model", "writer")
    page.say("word" * 50)
    assert overflowing() == [] and page.texts("#sidebar") == []
    assert page.run("return scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight") < 2

    # A reply doesn't pull down a reader who has scrolled up.
    relay.pause_at = b"|"
    page.start("Again")
    page.expect("h2", "Plan", "Plan")
    page.run("scroller.scrollTop = 0")
    relay.pause_at = None
    page.wait_for_reply()
    assert page.run("return scroller.scrollTop") == 0
    page.press("Go to the end")
    page.expect("#to-end")

    page.press("Chats")
    assert len(page.texts("#chats a")) == 1
    page.type(ESCAPE)
    assert page.texts("#sidebar") == []

    page.click("#to-status")
    page.expect_within("#status", "KV cache")
    assert overflowing() == []


GIVE_FILE = """
const [kind, name, type, url] = arguments;
const bytes = Uint8Array.from(atob(url.split(",")[1]), (letter) => letter.charCodeAt(0));
const data = new DataTransfer();
data.items.add(new File([bytes], name, { type }));
const event = kind === "drop"
  ? new DragEvent(kind, { dataTransfer: data, bubbles: true, cancelable: true })
  : new ClipboardEvent(kind, { clipboardData: data, bubbles: true, cancelable: true });
document.getElementById("draft").dispatchEvent(event);
"""


def test_images_are_dropped_and_pasted(page, relay):
    def count(selector):
        return lambda: len(page.texts(selector))

    small, large = drawing(60, 40), drawing(4100, 1000)
    urls = [f"data:image/png;base64,{base64.b64encode(data).decode()}" for data in (small, large)]
    page.run(GIVE_FILE, "drop", "a.png", "image/png", urls[0])
    page.run(GIVE_FILE, "paste", "b.png", "image/png", urls[1])
    page.run(GIVE_FILE, "drop", "c.txt", "text/plain", "data:,AAAA")
    page.expect_within("#notices", "“c.txt” isn’t an image")

    # The next file takes the notice away.
    page.run(GIVE_FILE, "paste", "d.png", "image/png", urls[0])
    page.until(count(".attachment"), 3)
    page.expect("#notice-image")

    page.press("Remove image")
    page.say("Look")
    first, second, text = contents(relay.orders[-1])[0]
    assert first["image_url"]["url"] == urls[0] and text["text"] == "Look"
    assert second["image_url"]["url"].startswith("data:image/jpeg;")
    page.until(lambda: page.find(".question img").get_property("naturalWidth"), 2048)

    page.browser.refresh()
    page.until(count(".question img"), 2)

    # This model can't see, and the chat goes on without the message that it refused.
    page.expect_within(".problem", "takes only text")
    page.say("Hi")
    assert contents(relay.orders[-1]) == ["Hi"]
    expect_refused_requests(page)
