#!/usr/bin/env python3
"""Draw the README's chart from the table of today's figures in docs/performance.md."""

import re
from pathlib import Path
from typing import NamedTuple

DOCS = Path(__file__).resolve().parents[2] / "docs"
LABELS, BARS, NOTES, ROW = 300, 330, 130, 26
INK, OURS, PEER = "#1f2328", "#0b62d6", "#8c959f"


class Row(NamedTuple):
    label: str
    ours: str
    ratio: float


def read_rows(page: str) -> list[Row]:
    table = page.split("## Today's figures")[1].split("\n## ")[0]
    rows = []
    for line in table.splitlines():
        cells = [cell.strip() for cell in line.split("|")[1:-1]]
        if len(cells) > 4 and re.fullmatch(r"[\d,.]+", cells[3]):
            ours, peer = (float(cell.replace(",", "")) for cell in cells[3:5])
            rows.append(Row(", ".join(cells[:3]), cells[3], ours / peer))
    return rows


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{words}</text>'


def open_picture(width: int, height: int, title: str) -> list[str]:
    return [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" role="img"'
        f' font-family="sans-serif" font-size="13" fill="{INK}">',
        f"<title>{title}</title>",
        f'<rect width="{width}" height="{height}" fill="white"/>',
    ]


def draw(rows: list[Row]) -> str:
    width, height = LABELS + BARS + NOTES, ROW * (len(rows) + 2)
    unit = BARS / max(row.ratio for row in rows)
    parts = [
        *open_picture(width, height, "Backplane's speed as a multiple of the best peer's"),
        text(10, ROW - 6, "q4_k_m, with random weights"),
        text(LABELS + unit, ROW - 6, "best peer", "middle"),
        text(width - 10, ROW - 6, "tokens a second", "end"),
    ]
    for index, row in enumerate(rows):
        top = ROW * (index + 1) + 4
        parts += [
            text(LABELS - 10, top + 14, row.label, "end"),
            f'<rect x="{LABELS}" y="{top}" width="{unit * row.ratio:.0f}" height="{ROW - 8}"'
            f' fill="{OURS if row.ratio >= 1 else PEER}"/>',
            text(LABELS + unit * max(row.ratio, 1) + 6, top + 14, f"{row.ratio:.2f}&#215;"),
            text(width - 10, top + 14, row.ours, "end"),
        ]
    parts.append(f'<path d="M{LABELS + unit:.0f} {ROW}V{height - ROW + 4}" stroke="{INK}"/>')
    return "\n".join([*parts, "</svg>\n"])


if __name__ == "__main__":
    (DOCS / "speed.svg").write_text(draw(read_rows((DOCS / "performance.md").read_text())))
