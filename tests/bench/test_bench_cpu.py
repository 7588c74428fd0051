import pytest
import torch

import rowpool
from rowpool.__main__ import main
from rowpool.bench import corners, timing, torch_quantized
from rowpool.bench.report import Result, tabulate_with_means


def test_each_count_of_threads_is_timed_on_so_many(bench, monkeypatch):
    monkeypatch.setattr(timing.Round, "microseconds", lambda _: 12 / torch.get_num_threads())
    status, report = bench("B6", "--phase", "forward", "--threads", "3,1")
    assert (status, report["device"], report["threads"]) == (0, "cpu", 3)
    for result in report["results"]:
        assert (result["by_threads"], result["microseconds"]) == ({"1": 12, "3": 4}, 4)
    assert torch.get_num_threads() == 1


def test_each_count_of_threads_has_its_table(capsys, monkeypatch):
    monkeypatch.setattr(timing.Round, "microseconds", lambda _: 30 / torch.get_num_threads())
    assert main(["bench", "B6", "--phase", "forward", "--threads", "1,2", "--shrink", "64"]) == 0
    _, on_one, on_two = capsys.readouterr().out.split("threads: ")
    assert "30.0 (1.00x)" in on_one
    assert "15.0 (1.00x)" in on_two


def test_the_mean_is_geometric_and_leaves_out_what_was_not_timed():
    times = {"T1": 20.0, "T2": 80.0, "T3": None}
    results = [Result(name, "step", "rowpool", "ok", 10.0) for name in times]
    results += [Result(name, "step", "torch", "ok", time) for name, time in times.items()]
    assert tabulate_with_means(results)[-1] == "step, geometric mean: torch 4.00x of 2"


@pytest.mark.parametrize("name", ["I1", "I2", "I3", "I7"])
def test_pytorchs_quantized_result_is_checked(bench, monkeypatch, name):
    pack = torch_quantized._as_torch_packs
    monkeypatch.setattr(torch_quantized, "_as_torch_packs", lambda *given: pack(*given).flip(0))
    _, report = bench(name, "--device", "cpu", "--no-limit")
    failed = [one["contender"] for one in report["results"] if one["status"] == "failed"]
    assert failed == ["torch"]


def test_every_corner_is_timed_and_checked(bench):
    status, report = bench("K", "--device", "cpu")
    assert status == 0
    assert [one["status"] for one in report["results"]] == ["ok"] * 2 * len(corners.WORKLOADS)


@pytest.mark.parametrize(("name", "function"), [("K2", "embedding_bag"), ("K7", "quantize")])
def test_a_wrong_corner_fails(bench, monkeypatch, name, function):
    right = getattr(rowpool, function)

    def wrong(first, *rest, **options):
        return right(first.flip(0), *rest, **options)

    monkeypatch.setattr(rowpool, function, wrong)
    status, report = bench(name, "--device", "cpu", "--no-peers")
    assert (status, report["results"][0]["status"]) == (1, "failed")
