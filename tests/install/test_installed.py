"""What `make install` gives: the program, the plugin guide, the man pages and completion."""

import json
import os
import pty
import re
import select
import shutil
import subprocess
from pathlib import Path

import pytest
from helpers import BUILD, MODELS, REMOTE, SOURCE, needs, run, run_json
from installation import Installation, commands_of

COMMANDS = re.findall(r"(?m)^  ([a-z]+) ", run("--help").stdout)


@pytest.fixture
def installed(tmp_path):
    copy = Installation(tmp_path / "root")
    if 'RELOCATABLE_TRUE"]="#"' in (BUILD / "config.status").read_text():
        pytest.skip("configured with --disable-relocatable")
    return copy


def test_a_moved_prefix_runs_a_model_in_a_worker(installed):
    needs(REMOTE.exists(), "the remote plugin")
    folder = installed.shell("pkg-config --variable=plugindir backplane").stdout.strip()
    plugins = json.loads(installed.shell("backplane doctor --json").stdout)["plugins"]
    assert {os.path.dirname(plugin["path"]) for plugin in plugins} == {folder}
    options = f"{MODELS}/gpt2 -p a -n 4 --temp 0 --set plugin.cpu.isolate=yes"
    assert installed.shell(f"backplane run {options}").stdout == run("run", *options.split()).stdout


def test_the_plugin_guide(installed):
    needs(shutil.which("dpkg-deb"), "dpkg-deb")
    os.symlink(MODELS / "llama-q8_0.gguf", "model.gguf")
    steps = "\n".join(commands_of(SOURCE / "docs/plugins.md"))
    author = {"DEBFULLNAME": "Tests", "DEBEMAIL": "tests@backplane.invalid"}
    output = installed.shell(steps, MODEL=os.path.abspath("model.gguf"), **author).stdout
    assert int(re.search(r"passed (\d+), failed 0,", output)[1]) > 100
    assert re.search(r"(?m)^example:0 +accelerator", output)
    assert re.search(r"(?m)^-rw-r--r-- root/root .*/backplane/plugins-1/example.so$", output)

    generate = "backplane run model.gguf -p a -n 4 --temp 0 --precision f32 --json"
    with_it, without, vectors_only = (
        json.loads(installed.shell(f"{generate} {options}").stdout)
        for options in ("", "--device cpu", "--set plugin.example.products=no")
    )
    assert with_it["devices"] == ["example:0", "cpu:0"]
    assert with_it["ids"] == without["ids"] == vectors_only["ids"]


@pytest.mark.parametrize(
    ("right", "wrong", "status", "words"),
    [
        ("? x + y :", "? x - y :", 1, r"failed +example:0 binary/\d+ \(add "),
        ("offset, 0, transfer", "offset, 1, transfer", 1, "contract/zero_fill .* must write zeros"),
        ("(float *)output.bytes;", "NULL;", 139, r"crashed +example:0 binary/\d+"),
    ],
    ids=["result", "contract", "crash"],
)
def test_a_mistake_is_named_with_a_command_that_repeats_it(installed, right, wrong, status, words):
    source = (SOURCE / "plugins/example/example.c").read_text()
    assert right in source
    Path("example.c").write_text(source.replace(right, wrong))
    installed.shell("""cc -shared -fPIC $(pkg-config --cflags backplane) example.c -o "it's.so" """)
    command = """backplane check --plugin "./it's.so" --case contract,binary --seed 7"""
    for _ in range(2):
        output = installed.shell(f"ulimit -c 0; {command} 2>&1; exit $?", status).stdout
        assert re.search(words, output)
        command = re.search(r"rerun: (.*)", output)[1]
        assert command.endswith("--seed 7")


def test_the_man_pages_are_sound_and_complete(installed):
    needs(shutil.which("mandoc"), "mandoc")
    pages = {}
    for path in installed.man.glob("man?/*"):
        assert installed.shell(f"mandoc -T lint -W error '{path}'").stdout == ""
        pages[path.name] = path.read_text().replace("\\-", "-")
        assert not re.search(r"@\w+@", pages[path.name])
    assert sorted(pages) == [
        "backplane-plugin.7",
        "backplane-server.1",
        "backplane.1",
        "backplane.ini.5",
    ]
    helps = "".join(run(command, "--help").stdout for command in COMMANDS)
    options = set(re.findall(r"(?m)^  (?:-., |    )(--[a-z-]+)", helps))
    assert set(re.findall(r"--[a-z-]+", pages["backplane.1"])) == options
    assert re.findall(r'(?m)^\.BI? "?([a-z]+)\b', pages["backplane.1"].split(".SH ")[4]) == COMMANDS
    for entry in run_json("config")["settings"]:
        if entry["section"] in ("host", "server", "plugin.cpu", "device.cpu:0"):
            assert re.search(rf"(?m)^\.BR? {entry['key']}\b", pages["backplane.ini.5"])


COMPLETIONS = {
    "quan": "quantize",
    "run --cache-t": "--cache-type",
    "run --precision f3": "f32",
    "run --device cp": "cpu:0",
    "run --device x,cpu:": "x,cpu:0",
    "plan --set host.str": "host.strict=",
    "quantize in.gguf out.gguf q6": "q6_k",
}


def test_bash_completes(installed):
    for typed, wanted in COMPLETIONS.items():
        script = f"""source '{installed.data}/bash-completion/completions/backplane'
            COMP_POINT=${{#COMP_LINE}}; _backplane backplane || true; echo "${{COMPREPLY[@]}}" """
        reply = installed.shell(script, COMP_LINE=f"backplane {typed}").stdout.strip()
        kept = typed.split()[-1].rpartition(":")
        assert kept[0] + kept[1] + reply == wanted


def read_until(terminal, words):
    seen = b""
    while words not in seen:
        assert select.select([terminal], [], [], 30)[0], seen
        seen += os.read(terminal, 4096)


def test_zsh_completes(installed):
    """In a real terminal, where Ctrl-T writes the finished line to a file."""
    needs(shutil.which("zsh"), "zsh")
    Path(".zshrc").write_text(f"""fpath=('{installed.data}/zsh/site-functions' $fpath)
        autoload -U compinit && compinit -u -D
        record() {{ print -r -- $BUFFER >>lines; BUFFER=; zle accept-line }}
        zle -N record && bindkey -e && bindkey '^T' record""")
    terminal, its_end = pty.openpty()
    with subprocess.Popen(
        ["zsh", "-d", "-i"],
        stdin=its_end,
        stdout=its_end,
        stderr=its_end,
        env={**installed.environment(), "ZDOTDIR": ".", "PS1": "ready", "TERM": "vt100"},
        start_new_session=True,
    ) as shell:
        try:
            for typed in COMPLETIONS:
                read_until(terminal, b"ready")
                os.write(terminal, f"backplane {typed}\t\x14".encode())
            read_until(terminal, b"ready")
        finally:
            shell.kill()
            os.close(terminal)
            os.close(its_end)
    finished = [line.split()[-1].rstrip(",") for line in Path("lines").read_text().splitlines()]
    assert finished == list(COMPLETIONS.values())
