"""Adapters as models of their own."""

from concurrent.futures import ThreadPoolExecutor

from helpers import MODELS, run_json
from serving import serving
from tiny_adapters import adapter_parts, write_adapter
from tiny_models import PROMPT

LLAMA = MODELS / "llama"
EXACT = ["--precision", "f32"]


def test_requests_for_different_adapters_share_an_engine_but_no_cache():
    options = {"llama": []}
    for name in ("patterns", "ends"):
        options[name] = ["--lora", write_adapter(name, *adapter_parts(name, LLAMA))]

    ids = ",".join(map(str, PROMPT))
    alone = ["run", LLAMA, "--ids", ids, "-n", 40, "--temp", 0, "--logit-bias", "2=-100", *EXACT]
    wanted = {name: run_json(*alone, *own)["text"] for name, own in options.items()}
    assert len(set(wanted.values())) == 3

    served = [MODELS / "gpt2", LLAMA, "--lora", "./patterns/", "--lora", "ends=./ends", *EXACT]
    with serving(*served) as server:

        def complete(name):
            body = {"prompt": PROMPT, "max_tokens": 40, "temperature": 0, "logit_bias": {2: -100}}
            reply = server.post("/v1/completions", {"model": name, **body})
            assert reply["model"] == name
            return reply["choices"][0]["text"]

        names = list(wanted) * 4
        with ThreadPoolExecutor(len(names)) as pool:
            assert list(pool.map(complete, names)) == [wanted[name] for name in names]

        listed = [model["id"] for model in server.get("/v1/models")["data"]]
        assert listed == ["gpt2", "llama", "patterns", "ends"]
        running = [model["name"] for model in server.get("/api/ps")["models"]]
        assert running == ["gpt2", "llama"]
