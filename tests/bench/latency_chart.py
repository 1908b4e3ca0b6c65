#!/usr/bin/env python3
"""Draw throughput against latency, from the tables on many sequences in docs/performance.md."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from chart import DOCS, INK, OURS, PEER, open_picture, text

WIDTH, HEIGHT = 760, 420
LEFT, RIGHT, TOP, BOTTOM = 70, 730, 50, 370
MOST_MILLISECONDS = 20
LEAST_THROUGHPUT, MOST_THROUGHPUT = 100, 20000
PUBLISHED = ["#bc4c00", "#8250df"]


class Curve(NamedTuple):
    name: str
    colour: str
    throughputs: dict[int, float]  # by the number of sequences
    is_measured: bool = True


def read_tables(page: str) -> list[list[list[str]]]:
    """Each table's rows without its heading, and with blank cells at their starts filled in."""
    section = page.split("## Many sequences")[1].split("\n## ")[0]
    tables = []
    for block in section.split("\n\n"):
        lines = block.strip().splitlines()
        if not block.strip().startswith("|"):
            continue

        rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines[2:]]
        for above, row in zip(rows, rows[1:], strict=False):
            blanks = next(place for place, cell in enumerate(row) if cell)
            row[:blanks] = above[:blanks]
        tables.append(rows)
    return tables


def throughputs_of(pairs: list[tuple[str, str]]) -> dict[int, float]:
    return {int(count): float(speed.replace(",", "")) for count, speed in pairs if speed}


def read_curves(page: str) -> Iterator[Curve]:
    measured, published = read_tables(page)
    rows = [row for row in measured if row[:2] == ["H100, CUDA", "llama-8b"]]
    yield Curve("Backplane, q4_k_m", OURS, throughputs_of([(row[3], row[4]) for row in rows]))
    yield Curve("llama.cpp, q4_k_m", PEER, throughputs_of([(row[3], row[5]) for row in rows]))

    for name, colour in zip(dict.fromkeys(row[0] for row in published), PUBLISHED, strict=True):
        pairs = [(row[1], row[2]) for row in published if row[0] == name]
        yield Curve(f"{name}: published, not measured here", colour, throughputs_of(pairs), False)


def x_of(milliseconds: float) -> float:
    return LEFT + (RIGHT - LEFT) * milliseconds / MOST_MILLISECONDS


def y_of(throughput: float) -> float:
    share = math.log(throughput / LEAST_THROUGHPUT, MOST_THROUGHPUT / LEAST_THROUGHPUT)
    return BOTTOM - (BOTTOM - TOP) * share


def draw_axes() -> Iterator[str]:
    yield text(10, 20, "Llama 8B on one H100: all sequences' tokens a second")
    yield text(RIGHT, 20, "Each point is labelled with its number of sequences.", "end")
    yield text(
        (LEFT + RIGHT) / 2, HEIGHT - 10, "milliseconds for each token of a sequence", "middle"
    )
    for milliseconds in range(0, MOST_MILLISECONDS + 1, 5):
        yield text(x_of(milliseconds), BOTTOM + 18, str(milliseconds), "middle")
    for throughput in (100, 300, 1000, 3000, 10000):
        yield f'<path d="M{LEFT} {y_of(throughput):.0f}H{RIGHT}" stroke="#d8dee4"/>'
        yield text(LEFT - 8, y_of(throughput) + 4, f"{throughput:,}", "end")
    yield f'<path d="M{LEFT} {TOP}V{BOTTOM}H{RIGHT}" stroke="{INK}" fill="none"/>'


def draw_curve(curve: Curve, legend_y: float) -> Iterator[str]:
    dashes = "none" if curve.is_measured else "5 4"
    stroke = f'stroke="{curve.colour}" stroke-width="2"'
    points = {n: (x_of(1000 * n / speed), y_of(speed)) for n, speed in curve.throughputs.items()}
    path = " ".join(f"{x:.0f} {y:.0f}" for x, y in points.values())

    yield f'<path d="M{path}M390 {legend_y}h30" {stroke} stroke-dasharray="{dashes}" fill="none"/>'
    yield text(428, legend_y + 4, curve.name)
    for count, (x, y) in points.items():
        fill = curve.colour if curve.is_measured else "white"
        yield f'<circle cx="{x:.0f}" cy="{y:.0f}" r="4" {stroke} fill="{fill}"/>'
        yield text(x - 6, y - 6, str(count), "end")


def draw(curves: list[Curve]) -> str:
    parts = [*open_picture(WIDTH, HEIGHT, "Throughput against latency"), *draw_axes()]
    for index, curve in enumerate(curves):
        parts += draw_curve(curve, BOTTOM - 90 + 20 * index)
    return "\n".join([*parts, "</svg>\n"])


if __name__ == "__main__":
    curves = list(read_curves((DOCS / "performance.md").read_text()))
    (DOCS / "latency.svg").write_text(draw(curves))
