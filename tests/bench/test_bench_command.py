import importlib.util
import json
import sys

import pytest
import torch

import rowpool
from rowpool.__main__ import main
from rowpool.bench import peers, tables, timing

DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
SMALL = ["--shrink", "256"]


@pytest.fixture(autouse=True)
def few_rounds(monkeypatch):
    monkeypatch.setattr(timing, "ROUNDS", 3)


def bench(capsys, *arguments):
    status = main(["bench", *arguments, *SMALL, "--json"])
    return status, json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("device", DEVICES)
def test_every_workload_is_timed_and_checked(capsys, device):
    status, report = bench(capsys, "--device", device)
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
    assert last_line.split()[:3] == ["T6", "step", f"{result['microseconds']:.1f}"]


def test_a_missing_peer_is_shown(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "fbgemm_gpu", None)
    assert main(["bench", "T6", "--no-limit", *SMALL]) == 0
    assert "fbgemm_gpu missing: " in capsys.readouterr().out


def test_a_workload_that_does_not_fit_is_skipped(capsys, monkeypatch):
    monkeypatch.setattr(tables, "free_bytes", lambda _: 1000)
    status, report = bench(capsys, "T1")
    assert status == 1
    assert {result["status"] for result in report["results"]} == {"skipped"}
    assert "T1 needs" in report["results"][0]["note"]


def failures(capsys, workload, phase):
    status, report = bench(capsys, workload, "--phase", phase, "--no-peers", "--no-limit")
    (result,) = report["results"]
    assert (status, result["status"], result["microseconds"]) == (1, "failed", None)
    return result["note"]


def test_one_wrong_id_fails_the_forward(capsys, monkeypatch):
    join = peers.join

    def join_wrongly(batch):
        ids, offsets = join(batch)
        ids[-1] = int(ids[-1] == 0)
        return ids, offsets

    monkeypatch.setattr(peers, "join", join_wrongly)
    assert "the output of table 31" in failures(capsys, "T3", "forward")


@pytest.mark.parametrize(("name", "value"), [("LEARNING_RATE", 0.102), ("EPSILON", 0.05)])
def test_a_slightly_wrong_optimizer_fails_the_step(capsys, monkeypatch, name, value):
    monkeypatch.setattr(peers, name, value)
    assert "the rows of table 0" in failures(capsys, "T3", "step")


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
