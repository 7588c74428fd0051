"""`python -m rowpool chart`: draws the results that `bench --json` saved."""

import argparse
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree as ET

from rowpool.bench import gather, quoted, rope_workloads, workloads
from rowpool.bench.family import Shape
from rowpool.bench.report import FBGEMM, LIMIT, ROWPOOL, TORCH, format_time, heading

_PLAIN_ROPE = {name: rope_workloads.WORKLOADS[name] for name in ("R1", "R2", "R3", "R4")}
# Each column's panels, as (title, phase, workloads).
COLUMNS: list[list[tuple[str, str, dict[str, Shape]]]] = [
    [
        ("Tables, forward", "forward", {**workloads.WORKLOADS}),
        ("Tables, training step", "step", {**workloads.WORKLOADS}),
        ("RoPE", "forward", {**_PLAIN_ROPE}),
    ],
    [
        ("Quantized inference", "forward", {**workloads.QUANTIZED_WORKLOADS}),
        ("index_select", "forward", {**gather.WORKLOADS}),
    ],
]
SHORTEST_LIMIT = 1.0  # In microseconds. Below it the call sets the time, and memory does not.

# The chart has its own paper, so that it reads the same on a light page and on a dark one.
PAPER, INK, FAINT, TRACK, BAR = "#ffffff", "#1f2328", "#59636e", "#eef1f4", "#8fc1ee"
MARGIN, LINE, COLUMN_WIDTH, BAR_HEIGHT = 16, 16, 440, 11
# From the left of a column. The figures end at theirs.
BAR_X, BAR_WIDTH, TIME_X, RATIO_X = 166, 150, 366, 416
LETTER_WIDTH = 5.4


class Peer(NamedTuple):
    label: str
    colour: str
    outline: str  # A path that starts from the mark's centre. Shapes serve where colours do not.


_CIRCLE = "m-3.5 0a3.5 3.5 0 1 0 7 0a3.5 3.5 0 1 0-7 0z"
PEERS = {
    TORCH: Peer("PyTorch", "#57606a", "m-3-3h6v6h-6z"),
    FBGEMM: Peer("FBGEMM", "#c2410c", _CIRCLE),
    quoted.FBGEMM: Peer(quoted.PEERS[quoted.FBGEMM], "#c2410c", _CIRCLE),
    quoted.FLASHINFER: Peer(quoted.PEERS[quoted.FLASHINFER], "#7e22ce", "m0-4 4 4-4 4-4-4z"),
    quoted.COMPILED: Peer(quoted.PEERS[quoted.COMPILED], "#15803d", "m0-4 4 7h-8z"),
}


@dataclass(frozen=True)
class Row:
    """One workload and phase, in microseconds."""

    label: str
    ours: float
    limit: float
    peers: dict[str, float]


Panel = tuple[str, list[Row]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("results", type=Path, help="a file from `bench --json FILE`")
    parser.add_argument("svg", type=Path, help="the file to write")


def run(args: argparse.Namespace) -> int:
    try:
        args.svg.write_text(draw(json.loads(args.results.read_bytes())), encoding="utf-8")
    except OSError as error:
        raise SystemExit(str(error)) from None
    except (KeyError, TypeError, json.JSONDecodeError, UnicodeDecodeError):
        raise SystemExit(f"{args.results} was not written by `bench --json`") from None
    except ValueError as error:
        raise SystemExit(f"{args.results}: {error}") from None
    return 0


def draw(report: dict[str, Any]) -> str:
    """An SVG of each contender's speed, as a share of the memory limit's."""
    columns = _read_columns(report["results"])
    rows = [row for panels in columns for _, some in panels for row in some]
    shares = [row.limit / time for row in rows for time in (row.ours, *row.peers.values())]
    limit_width = BAR_WIDTH / max(1, *shares)  # Caches can beat the limit.
    width = 2 * MARGIN + len(COLUMNS) * COLUMN_WIDTH - (COLUMN_WIDTH - RATIO_X)
    svg = ET.Element("svg", xmlns="http://www.w3.org/2000/svg")
    paper = _add(svg, "rect", width=width, rx=8, fill=PAPER)
    title = "Speed as a share of the memory limit: further right is faster"
    _text(svg, MARGIN, MARGIN + 12, title, font_size=15, font_weight="bold")
    _text(svg, MARGIN, MARGIN + 29, "; ".join(heading(report)), fill=FAINT)
    _legend(svg, MARGIN + 50, {peer for row in rows for peer in row.peers})
    bottom = max(
        _column(svg, MARGIN + number * COLUMN_WIDTH, MARGIN + 60, panels, limit_width)
        for number, panels in enumerate(columns)
    )
    note = "Gain is the fastest peer's time over Rowpool's. Caches can beat the limit."
    if any(peer in quoted.PEERS for row in rows for peer in row.peers):
        note += " * Not from this run, but by its method on this model of card."
    _text(svg, MARGIN, bottom + LINE, note, fill=FAINT)
    height = bottom + LINE + MARGIN
    _set(paper, height=height)
    _set(svg, viewBox=f"0 0 {width} {height}", width=width, font_size=11, fill=INK)
    _set(svg, font_family="Helvetica, Arial, sans-serif")
    ET.indent(svg, space="")
    return ET.tostring(svg, encoding="unicode") + "\n"


def _read_columns(results: list[dict[str, Any]]) -> list[list[Panel]]:
    times: dict[tuple[str, str], dict[str, float]] = {}
    for one in results:
        if one["status"] == "failed":
            raise ValueError(f"{one['contender']} failed its check: {one['note']}")
        if one["microseconds"]:
            line = times.setdefault((one["workload"], one["phase"]), {})
            line[one["contender"]] = one["microseconds"]

    def rows(phase: str, shapes: dict[str, Shape]) -> list[Row]:
        lines = {f"{name}: {shapes[name].summary}": times.get((name, phase), {}) for name in shapes}
        return [
            Row(label, line[ROWPOOL], line[LIMIT], {who: line[who] for who in PEERS if who in line})
            for label, line in lines.items()
            if ROWPOOL in line and LIMIT in line
        ]

    columns = [
        [(title, some) for title, phase, shapes in panels if (some := rows(phase, shapes))]
        for panels in COLUMNS
    ]
    if not any(columns):
        raise ValueError("nothing to draw: run some of T, I, G and R1 to R4, without --no-limit")
    return [panels for panels in columns if panels]


def _legend(svg: ET.Element, y: float, peers: set[str]) -> None:
    x: float = MARGIN

    def label(words: str) -> float:
        _text(svg, x + 16, y, words)
        return round(x + 44 + LETTER_WIDTH * len(words))

    _bar(svg, x, y, BAR_HEIGHT, BAR)
    x = label("Rowpool")
    for peer in filter(peers.__contains__, PEERS):
        _mark(svg, x + 6, y, peer)
        x = label(PEERS[peer].label + (", quoted*" if peer in quoted.PEERS else ""))
    _limit(svg, x + 6, y)
    label("Memory limit")


def _column(svg: ET.Element, x: int, y: int, panels: list[Panel], limit_width: float) -> int:
    """Returns where it ends."""
    for title, rows in panels:
        y += LINE
        _text(svg, x, y, title, font_weight="bold")
        _text(svg, x + BAR_X, y, "0", fill=FAINT)
        _text(svg, x + BAR_X + limit_width, y, "100%", fill=FAINT, text_anchor="middle")
        _text(svg, x + TIME_X, y, "µs", fill=FAINT, text_anchor="end")
        _text(svg, x + RATIO_X - 5, y, "gain", fill=FAINT, text_anchor="end")
        for row in rows:
            y += LINE
            _row(_add(svg, "g", transform=f"translate({x} {y})"), row, limit_width)
        y += LINE // 2
    return y


def _row(group: ET.Element, row: Row, limit_width: float) -> None:
    _text(group, 0, 0, row.label)
    if row.limit < SHORTEST_LIMIT:
        _text(group, BAR_X, 0, "too short for a limit", fill=FAINT, font_style="italic")
    else:
        _bar(group, BAR_X, 0, limit_width, TRACK)
        _bar(group, BAR_X, 0, limit_width * row.limit / row.ours, BAR)
        _limit(group, BAR_X + limit_width, 0)
        for peer, time in row.peers.items():
            _mark(group, BAR_X + limit_width * row.limit / time, 0, peer)
    _text(group, TIME_X, 0, format_time(row.ours), text_anchor="end")
    if row.peers:
        fastest = min(row.peers, key=row.peers.__getitem__)
        gain = f"{row.peers[fastest] / row.ours:.2f}x"
        _text(group, RATIO_X - 5, 0, gain, text_anchor="end", font_weight="bold")
        if fastest in quoted.PEERS:
            _text(group, RATIO_X - 4, 0, "*")


# These three stand beside text whose baseline is at y.
def _bar(parent: ET.Element, x: float, y: float, width: float, colour: str) -> None:
    _add(parent, "rect", x=x, y=y - 9.5, width=width, height=BAR_HEIGHT, fill=colour)


def _limit(parent: ET.Element, x: float, y: float) -> None:
    _add(parent, "rect", x=x - 0.5, y=y - 12, width=1, height=LINE)


def _mark(parent: ET.Element, x: float, y: float, peer: str) -> None:
    _, colour, outline = PEERS[peer]
    fill = PAPER if peer in quoted.PEERS else colour
    _add(parent, "path", d=f"M{x:.1f} {y - 4}{outline}", fill=fill, stroke=colour, stroke_width=1.4)


def _text(parent: ET.Element, x: float, y: float, words: str, **style: str | float) -> None:
    _add(parent, "text", x=x, y=y, **style).text = words


def _add(parent: ET.Element, tag: str, **attributes: str | float) -> ET.Element:
    return _set(ET.SubElement(parent, tag), **attributes)


def _set(element: ET.Element, **attributes: str | float) -> ET.Element:
    for name, value in attributes.items():
        element.set(name.replace("_", "-"), value if isinstance(value, str) else f"{value:.4g}")
    return element
