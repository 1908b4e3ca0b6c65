"""Prints each number, struct and field of the public headers, as a compiler sees it.

Usage: abi_layout.py >tests/abi/layout.txt
"""

import re
import subprocess
import tempfile
from pathlib import Path

INCLUDE = Path(__file__).resolve().parents[2] / "host/include"
HEADERS = sorted((INCLUDE / "backplane").rglob("*.h"))
# C++, since it can name a field's type.
PRELUDE = """
#include <backplane/engine.h>
#include <cxxabi.h>
#include <iostream>
#include <typeinfo>
#define TYPE(x) abi::__cxa_demangle(typeid(x).name(), 0, 0, 0)
#define NUMBER(name) std::cout << #name " = " << name << "\\n";
#define STRUCT(name) std::cout << #name " has " << sizeof(name) << " bytes\\n";
#define FIELD(name, field) \\
    std::cout << #name "." #field " at " << offsetof(name, field) << ": " \\
              << TYPE(decltype(name::field)) << "\\n";
"""
NOT_NUMBERS = {"BP_EXPORT", "BP_PLUGIN_HEADER"}


def code_of(*headers):
    return re.sub(r"/\*.*?\*/", "", "".join(path.read_text() for path in headers), flags=re.S)


def fields_of(body):
    for declaration in body.split(";")[:-1]:
        pointer = re.search(r"\(\*(\w+)\)", declaration)
        yield from [pointer[1]] if pointer else re.findall(r"(\w+)(?:\[\w+\])?(?:,|$)", declaration)


def describe():
    code = code_of(*HEADERS)
    numbers = sorted(set(re.findall(r"\bBP_\w+", code)) - NOT_NUMBERS)
    lines = [f"NUMBER({name})" for name in numbers]
    for name, body in re.findall(r"typedef (?:struct|union) (\w+) \{(.*?)\}", code, flags=re.S):
        lines += [f"STRUCT({name})", *(f"FIELD({name}, {field})" for field in fields_of(body))]
    lines.append("""for (uint32_t type = 0; type < 256; type++) if (bp_block_values(type))
        std::cout << "a block of type " << type << " has " << bp_block_values(type) << " values in "
                  << bp_block_bytes(type) << " bytes\\n";""")
    with tempfile.TemporaryDirectory() as folder:
        program = "\n".join([PRELUDE, "int main() {", *lines, "}"])
        command = ["c++", "-I", INCLUDE, "-xc++", "-", "-o", f"{folder}/layout"]
        subprocess.run(command, input=program, text=True, check=True)
        return subprocess.check_output([f"{folder}/layout"], text=True)


if __name__ == "__main__":
    print(describe(), end="")
