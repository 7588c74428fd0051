import json
from xml.etree import ElementTree as ET

import pytest

from rowpool.__main__ import main
from rowpool.bench import chart, quoted
from rowpool.bench.family import Options

SETTING = {
    "device": "cuda",
    "device_name": "A <card>",
    "divisors": {"rows": 4, "batch_size": 1},
    "copy_gb_per_second": None,
    "versions": {},
}


def _report(status="ok", **times):
    line = {"workload": "T2", "phase": "step", "status": status, "note": "row 3 is wrong"}
    results = [line | {"contender": who, "microseconds": time} for who, time in times.items()]
    return SETTING | {"results": results}


def _words(element):
    return [text.text for text in element.iterfind(".//{*}text")]


def _drawn(**times):
    """The only row's words, and how far along its track the bar and each mark lie."""
    (row,) = ET.fromstring(chart.draw(_report(**times))).findall("{*}g")
    track, bar = (float(rect.get("width")) for rect in row.findall("{*}rect")[:2])
    marks = {
        (float(mark.get("d")[1:].split()[0]) - chart.BAR_X) / track: mark.get("fill")
        for mark in row.findall("{*}path")
    }
    return _words(row), bar / track, marks


def test_speeds_are_shares_of_the_limit_and_quoted_ones_are_marked():
    words, bar, marks = _drawn(rowpool=100, limit=80, torch=400, fbgemm_h100=160)
    assert words == ["T2: skewed ids", "100.0", "1.60x", "*"]
    assert bar == pytest.approx(0.8)
    assert marks == {0.2: chart.PEERS["torch"].colour, 0.5: chart.PAPER}


def test_a_loss_to_a_measured_peer_stays_in_the_picture():
    words, bar, marks = _drawn(rowpool=100, limit=80, fbgemm_gpu=40)
    assert words[1:] == ["100.0", "0.40x"]
    assert (bar, list(marks)) == (pytest.approx(0.8), [2])


def test_a_launch_has_its_figures_but_no_bar():
    svg = ET.fromstring(chart.draw(_report(rowpool=2, limit=0.01, torch=1)))
    assert _words(svg.find("{*}g"))[1:] == ["too short for a limit", "2.00", "0.50x"]
    assert "A <card>, rows divided by 4" in _words(svg)[1]
    assert "quoted" not in " ".join(_words(svg)).lower()


def test_saved_results_are_drawn(monkeypatch, tmp_path):
    monkeypatch.setattr(Options, "is_as_quoted", True)
    results, svg = str(tmp_path / "results.json"), str(tmp_path / "chart.svg")
    assert main(["bench", "T6", "G2", "R2", "--shrink", "256", "--json", results]) == 0
    assert main(["chart", results, svg]) == 0
    drawn = ET.parse(svg).getroot()
    assert [_words(row)[0][:2] for row in drawn.findall("{*}g")] == ["T6", "T6", "R2", "G2"]
    assert {f"{peer}, quoted*" for peer in quoted.PEERS.values()} < set(_words(drawn))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        ("us a call", "was not written by `bench --json`"),
        ("[]", "was not written by `bench --json`"),
        (json.dumps(_report(rowpool=1)), "without --no-limit"),
        (json.dumps(_report("failed", torch=None)), "torch failed its check: row 3 is wrong"),
    ],
)
def test_what_cannot_be_drawn_is_named(tmp_path, content, message):
    results, svg = tmp_path / "results.json", tmp_path / "chart.svg"
    if content:
        results.write_text(content)
    with pytest.raises(SystemExit, match=message):
        main(["chart", str(results), str(svg)])
    assert not svg.exists()
