"""Images through each API."""

import base64
import re
import sys

import pytest
from helpers import SOURCE
from serving import message_of, serving
from sighted_families import drawing, png_bytes

sys.path.append(str(SOURCE / "tests/model/vision"))
from seeing import JUDGED, asking_about, data_url, write_sighted

CAT, DOG = drawing(60, 40), drawing(60, 40, seed=1)
CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"
APIS = [CHAT, RESPONSES, MESSAGES, "/api/chat", "/api/generate"]


def showing(api, url, limit=4):
    """`url` is a data URL, or what a client might send in its place."""
    bare = url.removeprefix("data:image/png;base64,")
    source = {"type": "base64", "data": bare} if bare != url else {"type": "url", "url": url}
    parts = {
        CHAT: [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "a"}],
        MESSAGES: [{"type": "image", "source": source}, {"type": "text", "text": "a"}],
        RESPONSES: [{"type": "input_image", "image_url": url}, {"type": "input_text", "text": "a"}],
    }
    if api in parts:
        keys = ("input", "max_output_tokens") if api == RESPONSES else ("messages", "max_tokens")
        return {
            keys[0]: [{"role": "user", "content": parts[api]}],
            keys[1]: limit,
            "temperature": 0,
        }

    body = {"stream": False, "options": {"temperature": 0, "num_predict": limit}}
    if api == "/api/generate":
        return {**body, "prompt": "a", "images": [bare]}
    return {**body, "messages": [{"role": "user", "content": "a", "images": [bare]}]}


def text_of(api, reply):
    return {
        CHAT: lambda: reply["choices"][0]["message"]["content"],
        RESPONSES: lambda: reply["output"][0]["content"][0]["text"],
        MESSAGES: lambda: reply["content"][0]["text"],
        "/api/chat": lambda: reply["message"]["content"],
        "/api/generate": lambda: reply["response"],
    }[api]()


def metric(server, name):
    text = server.expect(200, "GET", "/metrics").text
    return float(re.search(rf"^\w+_{name}(?:{{.*}})? (\S+)", text, re.MULTILINE)[1])


def test_every_api_takes_an_image_which_is_encoded_once():
    with serving(write_sighted("smolvlm"), "--precision", "f32") as server:
        replies = {text_of(api, server.post(api, showing(api, data_url(CAT)))) for api in APIS}
        assert len(replies) == 1 and metric(server, "encoded_tiles_total") == 7

        # After other text, the cache holds nothing of it.
        later = {"messages": [asking_about("first", CAT, CAT)], "max_tokens": 1}
        assert server.post(CHAT, later)["usage"]["prompt_tokens_details"]["cached_tokens"] < 9
        assert metric(server, "encoded_tiles_total") == 7

        usage = server.post(CHAT, showing(CHAT, data_url(DOG)))["usage"]
        assert metric(server, "encoded_tiles_total") == 14
        counted = server.post(f"{MESSAGES}/count_tokens", showing(MESSAGES, data_url(DOG)))
        assert counted["input_tokens"] == usage["prompt_tokens"]
        assert "vision" in server.post("/api/show", {"model": "m"})["capabilities"]


def test_bad_images_are_refused_and_the_server_goes_on():
    causes = {
        data_url(b""): "empty",
        data_url(CAT[:-30]): "cut short",
        data_url(png_bytes(60, 40, [])): "Not enough image data",
        data_url(png_bytes(50000, 50000, [])): "too many",
        data_url(b"GIF89a"): "GIF",
        "data:image/png;base64,!!": "isn't base64",
        "file:///a.png": "no path is opened",
    }
    with serving(write_sighted("smolvlm")) as server:
        causes[f"{server.url}/icon.svg"] = "no URL is fetched"
        for api in APIS:
            for url, cause in causes.items():
                message = message_of(api, server.post(api, showing(api, url), 400))
                assert "image 1: " in message and cause in message

        crowd = {"messages": [asking_about(*[CAT] * 101)]}
        assert "100 images at most" in message_of(CHAT, server.post(CHAT, crowd, 400))
        crowd = {"messages": [asking_about(*[CAT] * 10)]}
        assert server.post(CHAT, crowd, 400)["error"]["code"] == "context_length_exceeded"

        wrapped = base64.encodebytes(CAT).decode()
        server.post("/api/generate", {**showing("/api/generate", ""), "images": [wrapped]})


def test_a_tools_result_may_be_an_image():
    source = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(CAT).decode()}
    result = {
        "type": "tool_result",
        "tool_use_id": "1",
        "content": [{"type": "image", "source": source}],
    }
    messages = [
        {"role": "user", "content": "Look."},
        {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": "1", "name": "f", "input": {}}],
        },
        {"role": "user", "content": [result]},
    ]
    with serving(write_sighted("gemma3")) as server:
        server.post(MESSAGES, {"messages": messages, "max_tokens": 1})
        assert metric(server, "encoded_tiles_total") == 1


@pytest.mark.parametrize("name", [name for name in JUDGED if "lengths" in JUDGED[name]])
def test_any_size_gets_as_many_tokens_as_in_transformers(name):
    with serving(write_sighted(name)) as server:
        for width, height, length in JUDGED[name]["lengths"]:
            body = showing(MESSAGES, data_url(png_bytes(width, height, [])))
            counted = server.post(f"{MESSAGES}/count_tokens", body)["input_tokens"]
            assert counted == length, (width, height)
