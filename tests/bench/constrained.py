#!/usr/bin/env python3
"""Check constrained replies from a real model, and compare their speed with that of free ones.

Needs the jsonschema package. Every reply that ends must be valid, with formats checked. For the
speed, each prompt also runs without a constraint, for as many tokens as it took, in turns.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from typing import Any

from jsonschema import Draft202012Validator as Validator  # type: ignore[import-untyped]

Json = dict[str, Any]


def record(**members: Json) -> Json:
    return {"type": "object", "properties": members, "required": list(members)}


def text(longest: int, **more: int) -> Json:
    return {"type": "string", "maxLength": longest, **more}


def integer(low: int, high: int, **more: int) -> Json:
    return {"type": "integer", "minimum": low, "maximum": high, **more}


def formatted(name: str, **more: int) -> Json:
    return {"type": "string", "format": name, **more}


PET = [
    record(kind={"const": "cat"}, lives=integer(1, 9)),
    record(kind={"const": "dog"}, barks={"type": "boolean"}),
]
NESTED = {"anyOf": [integer(0, 99), {"items": {"$ref": "#/$defs/nested"}, "maxItems": 2}]}
TASKS: dict[str, Json] = {
    "a person's name and age": record(name=text(16, minLength=2), age=integer(0, 120)),
    "the mood and a score": record(
        mood={"enum": ["glad", "sad", "gleichgültig"]},
        score={"type": "number", "exclusiveMinimum": 0, "maximum": 1},
    ),
    "a few tags": {"type": "array", "items": text(8), "minItems": 1, "maxItems": 3},
    "a date": record(day=formatted("date")),
    "a moment": formatted("date-time"),
    "an email address": formatted("email", maxLength=24),
    "a server's address": record(host=formatted("ipv4"), port=integer(1024, 65535)),
    "a product code": record(code={"type": "string", "pattern": "^[A-Z]{2}-\\d{3}$"}),
    "a pet": {"oneOf": PET},
    "a lucky number": {**record(number={"$ref": "#/$defs/nested"}), "$defs": {"nested": NESTED}},
    "a point": {"type": "array", "prefixItems": [integer(-90, 90), integer(-180, 180)]},
    "a price": record(cents=integer(100, 9999, multipleOf=25), note={"type": ["boolean", "null"]}),
    "some colours": {"items": {"enum": ["red", "green", "blue"]}, "uniqueItems": True},
    "a count by name": {
        "type": "object",
        "propertyNames": text(8),
        "additionalProperties": integer(0, 99),
        "maxProperties": 2,
    },
}
TOPICS = ["Paris", "a storm", "chess", "the moon", "a café", "Tokyo", "bees", "jazz", "a ship"]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="hf:HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--backplane", default="build/backplane")
parser.add_argument("--replies", type=int, default=1000)
parser.add_argument("--longest", type=int, default=600, help="tokens in a reply")
parser.add_argument("--rounds", type=int, default=5, help="of timing; 0 only validates")
parser.add_argument("options", nargs="*", help="for `backplane run`, after --")
args = parser.parse_args()


def run_batch(lines: list[Json], *options: str) -> tuple[list[Json], float]:
    """Gives the results, and the seconds that they took, with loading and prompts."""
    command = [args.backplane, "run", args.model, "--batch", "-", "-q", "--draft", "none"]
    command += [*options, *args.options]
    start = time.monotonic()
    output = subprocess.check_output(command, input="\n".join(map(json.dumps, lines)), text=True)
    seconds = time.monotonic() - start

    results = [json.loads(line) for line in output.rstrip("\n").split("\n")]
    for result in results:
        if "error" in result:
            sys.exit(f"line {result['line']}: {result['error']}")
    return results, seconds


def is_valid(schema: Json, reply: str) -> bool:
    judge = Validator(schema, format_checker=Validator.FORMAT_CHECKER)
    try:
        return bool(judge.is_valid(json.loads(reply)))
    except ValueError:
        return False


lines, schemas = [], []
for number in range(args.replies):
    task = list(TASKS)[number % len(TASKS)]
    prompt = f"Give {task} for {TOPICS[number % len(TOPICS)]}, as JSON."
    messages = [{"role": "user", "content": prompt}]
    lines.append({"messages": messages, "seed": number, "temperature": 0.8})
    schemas.append(TASKS[task])

bound = [
    {**line, "json_schema": schema, "max_tokens": args.longest}
    for line, schema in zip(lines, schemas, strict=True)
]
results, _ = run_batch(bound)
ended = [pair for pair in zip(schemas, results, strict=True) if pair[1]["stop"] == "end"]
invalid = [(schema, result) for schema, result in ended if not is_valid(schema, result["text"])]
for schema, result in invalid:
    print(f"invalid: {result['text']!r} for {json.dumps(schema)}")
cut_short = len(results) - len(ended)
print(f"{len(ended) - len(invalid)} valid, {len(invalid)} invalid, {cut_short} cut short")

# The token that ends a reply takes a step too, but isn't among its ids.
free = [
    {**line, "max_tokens": len(result["ids"]) + 1}
    for line, result in zip(lines, results, strict=True)
]
costs = [run_batch(bound)[1] / run_batch(free, "--ignore-eos")[1] - 1 for _ in range(args.rounds)]
if costs:
    spread = f"{min(costs):.1%} to {max(costs):.1%}"
    print(f"the constraints cost {statistics.median(costs):.1%} ({spread}), from cold")

sys.exit(bool(invalid or cut_short))
