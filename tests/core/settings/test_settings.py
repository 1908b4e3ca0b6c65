"""Settings files as people write them."""

from pathlib import Path

import pytest
from helpers import WITH_MOCK, error_of, run, run_json

CLEAN = "[host]\nstrict = yes\n[plugin.cpu]\nthreads = 3\n"


def settings(*options):
    return {f"{s['section']}.{s['key']}": s for s in run_json("config", *options)["settings"]}


def saved(content):
    Path("b.ini").write_bytes(content if isinstance(content, bytes) else content.encode())
    return ["--config", "b.ini"]


FORMS = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "bom": "\ufeff" + CLEAN,
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16-big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "utf-32": CLEAN.encode("utf-32"),
    "latin-1-comment": ("; r\u00e9glages\n" + CLEAN).encode("latin-1"),
    "ctrl-z": CLEAN + "\x1a",
    "pasted-spaces": CLEAN.replace(" = ", "\u00a0=\u00a0").replace("3", "3\u200b"),
    "curled-quotes": CLEAN.replace("yes", "\u201cyes\u201d").replace("3", "\u20183\u2019"),
    "no-last-newline": CLEAN.strip(),
    "indented": "  [host]\n  devices = auto\n\t strict = yes\n [plugin.cpu]\n    threads\t=3  \n",
    "case": "[HOST]\nStrict = yes\n[ Plugin.CPU ]\nTHREADS: 3\n",
    "quotes": "[host]\nstrict = \"yes\" ; why\n[plugin.cpu]\nthreads = '3'\n",
    "comments": "# a\n[host] ; b\nstrict = yes # c\n; d\n[plugin.cpu] # e\nthreads = 3; f\n",
    "long-comments": f"; {'x = y ' * 900}\n" + CLEAN.replace("3", f"3 ; {'z' * 5000}"),
    "long-blanks": CLEAN.replace("3", " " * 500 + "3"),
    "repeated": "[plugin.cpu]\nthreads = 9\n" + CLEAN,
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_reads_the_same(form):
    found = settings(*saved(FORMS[form]))
    assert (found["host.strict"]["value"], found["plugin.cpu.threads"]["value"]) == ("yes", "3")
    assert run("config", "--config", "b.ini").stderr == ""


def test_a_long_value_is_kept_whole_and_paths_are_relative_to_the_file(tmp_path):
    folders = [f"vendor #{i};/plug#ins" for i in range(100)]
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/b.ini").write_text(f'[host]\n\nplugin_path = "{":".join(folders)}"\n')
    found = settings("--config", "etc/b.ini")["host.plugin_path"]
    assert found["value"].split(":") == [f"{tmp_path}/etc/{folder}" for folder in folders]
    assert found["origin"] == "etc/b.ini:3"


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("1.5GiB", 3 << 29),
        ("1536 MiB", 3 << 29),
        ("1.5 gib", 3 << 29),
        ("2G", 2 << 30),
        ("2 GB", 2 * 10**9),
        ("4096", 4096),
    ],
)
def test_sizes(text, size):
    devices = run_json("devices", *WITH_MOCK, *saved(f"[plugin.mock]\nmemory = {text}\n"))[
        "devices"
    ]
    assert devices[0]["memory_bytes"] == size


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "[host]\nstrict = maybe",
            "b.ini:2: bad value 'maybe' for host.strict: expected yes or no",
        ),
        (
            "[plugin.cpu]\nthreads = -1",
            "b.ini:2: bad value '-1' for plugin.cpu.threads: expected a number from 0",
        ),
        ("[plugin.cpu]\nthreads = 2 cores", "expected a whole number"),
        ("[plugin.cpu]\nlevel = sse", "expected one of: auto, plain"),
        ("[device.cpu:0]\nmemory = 1,5 GiB", "expected a size"),
        ("[device.cpu:0]\nmemory = 1.5", "expected a size"),
        ("[device.cpu]\nmemory = 99999999999 TiB", "expected a size"),
        ("[device.cpu:0]\ndeny_ops = atention", "did you mean 'attention'?"),
        ("[host]\n\nstrict", "b.ini:3: expected '[section]'"),
        ("[host\nstrict = no", "b.ini:1: expected '[section]'"),
        ('[host]\ndevices = "cpu', "b.ini:2: the quotes"),
        ("[host]\0", "isn't text"),
        (CLEAN.encode("utf-16")[:-1], "damaged at byte"),
    ],
)
def test_a_bad_value_is_an_error(text, message):
    assert message in error_of("devices", *saved(text))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "[plugin.cpu]\n\ntheads = 2",
            "b.ini:3: unknown key 'theads' in [plugin.cpu]; did you mean 'threads'",
        ),
        ("[host]\nthreads = 2", "did you mean 'threads' in [plugin.cpu]?"),
        (
            "[hots]\nstrict = no",
            "b.ini:2: unknown section [hots]; did you mean 'strict' in [host]?",
        ),
        ("strict = no", "b.ini:1: key 'strict' stands before any section"),
        ("[plugin.cpuu]\nthreads = 2", "the nearest is [plugin.cpu]"),
    ],
)
def test_an_unknown_key_is_reported(text, message):
    assert message in run("devices", *saved(text)).stderr


def test_sections_for_what_is_absent_are_quiet():
    assert (
        run("devices", *saved("[plugin.abacus]\nbeads = 9\n[device.abacus:0]\nmemory = 1G")).stderr
        == ""
    )


def test_layers_override_in_order(monkeypatch, tmp_path):
    monkeypatch.delenv("BACKPLANE_CONFIG")
    user = tmp_path / "config/backplane/backplane.ini"
    user.parent.mkdir(parents=True)
    user.write_text("[plugin.cpu]\nthreads = 5\nspin_us = 7\n")
    found = settings("--set", "plugin.cpu.threads=6")
    assert (found["plugin.cpu.threads"]["value"], found["plugin.cpu.threads"]["origin"]) == (
        "6",
        "--set",
    )
    assert (found["plugin.cpu.spin_us"]["value"], found["plugin.cpu.spin_us"]["origin"]) == (
        "7",
        f"{user}:3",
    )
    assert settings(*saved(CLEAN))["plugin.cpu.spin_us"]["origin"] == "default"
    files = [f["path"] for f in run_json("doctor")["config_files"]]
    assert files[0].endswith("etc/backplane/backplane.ini") and files[-1] == str(user)


def test_mistakes_on_the_command_line_are_errors():
    assert "did you mean 'threads'" in error_of("devices", "--set", "plugin.cpu.thread=2")
    assert "SECTION.KEY=VALUE" in error_of("devices", "--set", "threads", status=2)
    assert "missing.ini: No such file" in error_of("devices", "--config", "missing.ini")


def test_the_listing_is_a_settings_file():
    listing = run("config", "-t", 3).stdout
    values = {key: s["value"] for key, s in settings(*saved(listing)).items()}
    assert values == {key: s["value"] for key, s in settings("-t", 3).items()}


def test_awkward_values_survive_the_listing():
    path = ["--set", "host.plugin_path=/it's #1:/b; c:@default"]
    listing = run("config", *path).stdout
    key = "host.plugin_path"
    assert settings(*saved(listing))[key]["value"] == settings(*path)[key]["value"]


def test_a_file_past_the_limit_is_refused_unread():
    with open("b.ini", "wb") as file:
        file.truncate(1 << 40)
    assert "the limit is 4.0 MiB" in error_of("config", "--config", "b.ini")
    assert "the limit is 4.0 MiB" in error_of("config", "--config", "/dev/zero")


def test_placement_keeps_the_last_mention_of_each_of_many_patterns():
    names = [f"blk.{i}.*" for i in range(20000)]
    lines = [f"{name} = cpu" for name in [*names, names[0]]]
    found = settings(*saved("\n".join(["[placement]", *lines])))
    keys = [entry["key"] for entry in found.values() if entry["section"] == "placement"]
    assert keys == [*names[1:], names[0]]
