"""The copy that `make check` installed under DESTDIR, which is also a prefix that has moved."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from helpers import BUILD


class Installation:
    """A private copy, with the variables that a user would set for it."""

    def __init__(self, root):
        shutil.copytree(BUILD / "tests/installed", root, symlinks=True)
        folders = (root / "folders").read_text().splitlines()
        self.bin, self.lib, self.data, self.man = (root / path.lstrip("/") for path in folders)
        for path in self.lib.glob("pkgconfig/*.pc"):
            path.write_text(re.sub(r"(?m)^(\w+)=/", rf"\1={root}/", path.read_text()))

    def environment(self):
        inherited = {key: value for key, value in os.environ.items() if "MAKE" not in key}
        return inherited | {
            "PATH": f"{self.bin}:{os.environ['PATH']}",
            "PKG_CONFIG_PATH": str(self.lib / "pkgconfig"),
            "LD_LIBRARY_PATH": "",
        }

    def shell(self, script, status=0, **variables):
        result = subprocess.run(
            ["bash", "-e", "-o", "pipefail", "-c", script],
            env=self.environment() | {key: str(value) for key, value in variables.items()},
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert result.returncode == status, result.stdout + result.stderr
        return result


def commands_of(page):
    """The shell blocks of a page of the manual."""
    return re.findall(r"```sh\n(.*?)```", Path(page).read_text(), flags=re.S)
