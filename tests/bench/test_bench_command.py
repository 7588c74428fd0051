import importlib.util
import json
import re
import sys
from dataclasses import replace

import pytest
import torch

import rowpool
from rowpool.__main__ import main
from rowpool.bench import family, peers
from rowpool.bench.report import format_time

SMALL = ["--shrink", "256"]


def test_every_table_workload_is_timed_and_checked(bench, device):
    status, report = bench("T", "--device", device)
    assert [result for result in report["results"] if result["status"] == "failed"] == []
    assert status == 0
    assert len(report["results"]) == 7 * 2 * 4
    has_fbgemm = device == "cpu" and importlib.util.find_spec("fbgemm_gpu")
    for result in report["results"]:
        if result["contender"] != "fbgemm_gpu" or has_fbgemm:
            assert result["microseconds"] > 0, result
        if result["contender"] == "rowpool":
            assert result["method"] == ("graph" if device == "cuda" else "eager")
            assert (result["host_microseconds"] is not None) == (device == "cuda")
    assert report["device_name"]
    assert report["versions"]["rowpool"] == rowpool.__version__
    assert report["divisors"]["rows"] == (2560 if device == "cpu" else 256)


def test_a_table_is_printed_beside_a_json_file(capsys, tmp_path):
    path = tmp_path / "out.json"
    only = ["--phase", "step", "--no-peers", "--no-limit"]
    assert main(["bench", "t6", *only, *SMALL, "--json", str(path)]) == 0
    (result,) = json.loads(path.read_text())["results"]
    last_line = capsys.readouterr().out.splitlines()[-1]
    assert last_line.split()[:3] == ["T6", "step", format_time(result["microseconds"])]


def test_the_help_has_a_line_for_each_workload(capsys):
    with pytest.raises(SystemExit):
        main(["bench", "--help"])
    lines = capsys.readouterr().out.splitlines()
    assert {"T: batched tables", "  T2     skewed ids", "  O4     Adam"} < set(lines)


def test_a_missing_peer_is_shown(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "fbgemm_gpu", None)
    assert main(["bench", "T6", "--no-limit", *SMALL]) == 0
    assert "fbgemm_gpu missing: " in capsys.readouterr().out


@pytest.mark.parametrize("name", ["T1", "I1", "G1", "B1", "R4", "F1", "C1", "O4", "SWEEP"])
def test_a_workload_that_does_not_fit_is_skipped(bench, capsys, monkeypatch, name):
    monkeypatch.setattr(family, "free_bytes", lambda _: 1000)
    status, report = bench(name)
    assert status == 1
    assert {result["status"] for result in report["results"]} == {"skipped"}
    assert main(["bench", name]) == 1
    assert f"{name} needs" in capsys.readouterr().out


def test_a_phase_that_a_workload_lacks_is_named(capsys):
    assert main(["bench", "I6", "G2", "R1", "F1", "sweep", "--phase", "step", *SMALL]) == 1
    assert "Nothing has that phase" in capsys.readouterr().out


@pytest.mark.parametrize(("name", "table"), [("T3", 31), ("C1", 31), ("C4", 0), ("C7", 31)])
def test_one_wrong_id_fails_the_forward(failure, monkeypatch, name, table):
    join = peers.join

    def join_wrongly(batch):
        ids, offsets = join(batch)
        ids[-1] = int(ids[-1] == 0)
        return ids, offsets

    monkeypatch.setattr(peers, "join", join_wrongly)
    assert f"the output of table {table}" in failure(name, "forward")


@pytest.mark.parametrize(
    ("name", "change"),
    [("T3", {"lr": 0.102}), ("T3", {"eps": 0.05}), ("C7", {"lr": 0.102})]
    + [(f"O{number}", {"lr": 0.102}) for number in range(1, 9)],
)
def test_a_slightly_wrong_optimizer_fails_the_step(failure, monkeypatch, name, change):
    initialize = rowpool.nn.EmbeddingTables.__init__

    def initialize_wrongly(tables, shapes, optimizer, **options):
        initialize(tables, shapes, optimizer=replace(optimizer, **change), **options)

    monkeypatch.setattr(rowpool.nn.EmbeddingTables, "__init__", initialize_wrongly)
    # LARS's momentum holds the rate too, and on a GPU its comparison fails first.
    parts = "rows|state" if name == "O8" and torch.cuda.is_available() else "rows"
    assert re.search(f"the ({parts}) of table 0", failure(name, "step"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["T8"], "'T8' is not one of T1"),
        (["--device", "cuda:99"], "no device 'cuda:99'"),
        (["--shrink", "0"], "'0' is not a whole number from 1"),
        (["--json", "T1"], "put it before --json"),
        (["--json", "no/such/folder.json"], "a folder that exists"),
    ],
)
def test_bad_arguments_are_named(capsys, arguments, message):
    with pytest.raises(SystemExit):
        main(["bench", *arguments])
    assert message in capsys.readouterr().err
