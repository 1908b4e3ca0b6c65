"""The shape of the source tree: who may include whom, no cycles, and small folders."""

import graphlib
import os
import re
import subprocess
from collections import Counter, defaultdict
from pathlib import Path

import pytest
from helpers import BUILD, SOURCE

MOST_FILES = 15
C_SUFFIXES = {".c", ".h"}
SUFFIXES = C_SUFFIXES | {".cu", ".cuh", ".cl", ".comp", ".glsl"}
INCLUDE = re.compile(r'^\s*#\s*include\s*[<"]([^">]+)[">]', re.MULTILINE)

PUBLIC = "host/include"
PLUGIN_HEADERS = [f"{PUBLIC}/backplane/plugin.h", f"{PUBLIC}/backplane/ops.h"]
CORE_HEADERS = [*PLUGIN_HEADERS, f"{PUBLIC}/backplane/backplane.h", f"{PUBLIC}/backplane/core"]
BELOW_CORE = ["support", *CORE_HEADERS]
BELOW_PLUGINS = ["support", *PLUGIN_HEADERS]

# Each part of the tree, with what it may include besides itself. The first row that fits counts.
MAY_INCLUDE = {
    "support": PLUGIN_HEADERS,
    PUBLIC: [],
    "host/core/settings": BELOW_CORE,
    "host/core/graph": BELOW_CORE,
    "host/core/load": [*BELOW_CORE, "host/core/settings", "host/core/graph"],
    "host/core/plan": [*BELOW_CORE, "host/core/settings", "host/core/graph", "host/core/load"],
    "host/core/run": [*BELOW_CORE, "host/core"],
    # The codebooks are plain data, and too long to keep a third time.
    "host/model/quantize/encoding/codebooks.c": [
        "host/model/quantize",
        "plugins/common/kernels/extra_types/codebooks.h",
    ],
    "host/model": ["support", PUBLIC],
    "host/engine": ["support", PUBLIC, "host/model"],
    "host/server": ["support", PUBLIC],
    "host/check": BELOW_CORE,
    "host/trial": [*BELOW_CORE, "host/core/settings", "host/core/load", "host/check"],
    "host/cli": ["support", PUBLIC, "host/check", "host/server"],
    "plugins/common": BELOW_PLUGINS,
    "plugins/example": PLUGIN_HEADERS,
    # The worker is no plugin, but a program that hosts one.
    "plugins/remote/worker/main.c": [*BELOW_CORE, "plugins/remote"],
    "plugins/hip": [*BELOW_PLUGINS, "plugins/common", "plugins/cuda"],
    "plugins/*": [*BELOW_PLUGINS, "plugins/common"],
}


def is_within(path, place):
    return path.is_relative_to(place)


def part_of(path):
    """The part that a file belongs to, and its row of MAY_INCLUDE."""
    for part, allowed in MAY_INCLUDE.items():
        place = Path(*path.parts[:2]) if part == "plugins/*" else Path(part)
        if place.match(part) and is_within(path, place):
            return place, allowed
    raise AssertionError(f"{path} is in no part that MAY_INCLUDE knows")


def resolve(includer, name, files):
    """The file of ours that an include means, if any."""
    for folder in (includer.parent, Path(), Path(PUBLIC)):
        path = Path(os.path.normpath(folder / name))
        if path in files:
            return path
    return None


@pytest.fixture(scope="module")
def includes():
    """Each source file, with those of ours that it includes."""
    files = {
        path.relative_to(SOURCE)
        for top in ("host", "plugins", "support")
        for path in (SOURCE / top).rglob("*")
        if path.suffix in SUFFIXES
    }
    found = {}
    for path in sorted(files):
        names = INCLUDE.findall((SOURCE / path).read_text())
        found[path] = {resolve(path, name, files) for name in names} - {None}
    return found


def find_cycle(edges, group):
    """A cycle among the groups of the edges' ends, as text; or None."""
    graph = defaultdict(set)
    for user, used in edges:
        if group(user) != group(used):
            graph[group(used)].add(group(user))
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return " -> ".join(map(str, error.args[1]))
    return None


def edges_of(includes):
    return [(path, included) for path, targets in includes.items() for included in targets]


def symbols_of(source):
    """What a file of core defines, and what it needs from elsewhere, by the compiler's word."""
    compiled = BUILD / source.parent / ".libs" / f"libcore_la-{source.stem}.o"
    listing = subprocess.check_output(["nm", "--extern-only", "-P", compiled], text=True)
    kinds = dict(line.split()[:2] for line in listing.splitlines())
    needed = {name for name, kind in kinds.items() if kind == "U"}
    return kinds.keys() - needed, needed


def test_a_cycle_is_found_only_where_there_is_one():
    chain = [("a.c", "b.h"), ("b.c", "b.h"), ("b.c", "c.h")]
    assert find_cycle(chain, lambda name: name[0]) is None
    assert find_cycle([*chain, ("c.c", "a.h")], lambda name: name[0]).count("->") == 3


def test_includes_run_one_way(includes):
    assert len(edges_of(includes)) > 100, "includes are no longer being recognised"
    wrong = []
    for path, included in edges_of(includes):
        own, allowed = part_of(path)
        if not any(is_within(included, place) for place in (own, *allowed)):
            wrong.append(f"{path} includes {included}")
    assert not wrong, "\n".join(wrong)


def test_no_cycle_between_folders(includes):
    def folder(path):
        # backplane.h gathers the headers below it, which need plugin.h from beside it.
        return Path(PUBLIC) if is_within(path, PUBLIC) else path.parent

    assert find_cycle(edges_of(includes), folder) is None


def test_no_cycle_between_files_of_core(includes):
    """By includes or by calls. A source file and the header of its name count as one."""
    core = {path: targets for path, targets in includes.items() if is_within(path, "host/core")}
    symbols = {path: symbols_of(path) for path in core if path.suffix == ".c"}
    definers = {name: path for path, (defined, _) in symbols.items() for name in defined}
    calls = [
        (path, definers[name])
        for path, (_, needed) in symbols.items()
        for name in needed & definers.keys()
    ]

    assert len(calls) > 100, "calls are no longer being recognised"
    assert find_cycle(edges_of(core) + calls, lambda path: path.with_suffix("")) is None

    # A call through a public header must keep to the direction of includes too.
    for caller, callee in calls:
        own, allowed = part_of(caller)
        assert any(is_within(callee, place) for place in (own, *allowed)), (
            f"{caller} calls {callee}"
        )


def test_folders_are_small(includes):
    sizes = Counter(str(path.parent) for path in includes if path.suffix in C_SUFFIXES)
    assert {folder: size for folder, size in sizes.items() if size > MOST_FILES} == {}
