import pytest
import torch

import rowpool
from rowpool.bench import bags, drop_ins, gather, sweep, timing
from rowpool.bench.reference import MismatchError, PooledLookup
from rowpool.bench.report import Point, Result
from rowpool.bench.workloads import Bags

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def test_every_gather_and_bag_is_timed_and_checked_like_for_like(bench, device):
    status, report = bench("G", "B", "--device", device, "--no-limit")
    assert [result for result in report["results"] if result["status"] == "failed"] == []
    assert status == 0
    methods = {
        (one["workload"], one["phase"], one["contender"]): one["method"]
        for one in report["results"]
        if one["status"] == "ok"
    }
    ours = "graph" if device == "cuda" else "eager"
    for name in [*gather.WORKLOADS, *bags.WORKLOADS]:
        assert methods[name, "forward", "rowpool"] == methods[name, "forward", "torch"] == ours
    for name in ["G1", "G3", "G4", *bags.WORKLOADS]:
        assert methods[name, "step", "rowpool"] == ours
        phase = "step" if (name, "step", "torch") in methods else "eager step"
        assert methods[name, phase, "rowpool"] == methods[name, phase, "torch"]
    assert methods["G2", "forward", "rowpool.embedding"] == ours


def test_published_gathers_move_the_same_bytes():
    megabytes = [round(work.bytes_moved("forward") / 1e6, 1) for work in gather.WORKLOADS.values()]
    assert megabytes == [268.6, 0.5, 25.2, 1082.1, 151.0, 134.2, 134.2, 38.8, 274.7]


def test_the_gather_limit_is_its_bytes_at_the_copy_bandwidth(bench, monkeypatch):
    monkeypatch.setattr("rowpool.bench.limit.copy_bandwidth", lambda _: 2.0)
    monkeypatch.setattr("rowpool.bench.command.copy_bandwidth", lambda _: 2.0)
    _, report = bench("G3", "--device", "cpu", "--no-peers")
    limits = [one["microseconds"] for one in report["results"] if one["contender"] == "limit"]
    ids, output, table = 32 * 8, 32 * 768 * 2, 19 * 768 * 2
    assert limits == [(ids + 2 * output) / 2, (2 * ids + 3 * output + table) / 2]


def test_each_forward_keeps_its_own_output(device):
    source = torch.ones(4, device=device)
    calls = drop_ins.checked_forward([source.clone] * 8, lambda _: None, source.device)
    assert len({output.data_ptr() for output in calls.outputs}) == 8


def test_one_wrong_bit_fails_a_gather(failure, monkeypatch):
    def select_wrongly(*arguments):
        output = torch.index_select(*arguments)
        output.view(torch.uint8).view(-1)[-4:-3].bitwise_xor_(1)
        return output

    monkeypatch.setattr(rowpool, "index_select", select_wrongly)
    assert "are wrong" in failure("G8", "forward")


@pytest.mark.parametrize("mode", ["sum", "mean", "max", "weighted"])
def test_a_small_error_anywhere_fails_a_step(mode):
    torch.manual_seed(0)
    weight, gradient = torch.randn(5, 3), torch.randn(3, 3)
    weight[1] = weight[2]  # A tie for max.
    ids, offsets = torch.tensor([2, 1, 0, 2, 3]), torch.tensor([0, 2, 2])
    mode, scales = ("sum", torch.rand(5)) if mode == "weighted" else (mode, None)
    lookup = PooledLookup(weight, Bags(ids, torch.tensor([2, 0, 3])), mode, scales)

    def pool(weight, scales=None):
        return torch.nn.functional.embedding_bag(
            ids, weight, offsets, mode=mode, per_sample_weights=scales
        )

    step = drop_ins.step_call(pool, lookup.inputs, gradient)
    lookup.check_step(gradient, step())
    for which, tensor in enumerate(step()):
        for place in range(tensor.numel()):
            results = step()
            results[which].view(-1)[place] += 1e-3
            with pytest.raises(MismatchError):
                lookup.check_step(gradient, results)


@needs_gpu
def test_a_step_that_waits_is_never_captured_and_all_run_eagerly():
    ones = torch.ones(4, device="cuda")
    assert not timing.waits_for_device(ones.sum)
    calls = {"rowpool": [lambda: [ones + 1]], "torch": [lambda: [ones + ones.sum().item()]]}
    results = drop_ins.measure_steps("B0", calls, lambda _: None, ones.device)
    assert [(one.phase, one.contender, one.method) for one in results] == [
        ("step", "rowpool", "graph"),
        ("step", "torch", None),
        ("eager step", "rowpool", "eager"),
        ("eager step", "torch", "eager"),
    ]


def test_the_sweep_checks_each_point_that_fits(bench, device, monkeypatch):
    assert (sweep.ROWS[0], sweep.ROWS[-1]) == ((1, 1), (32768, 4))
    assert sweep.Sweep().id_counts == [4**power for power in range(11)]
    monkeypatch.setattr(sweep, "ROWS", [(1, 1), (258, 2), (32768, 4)])
    status, report = bench("sweep", "--device", device, "--shrink", "16384")
    assert status == 0
    points = {"ok": [], "skipped": []}
    for result in report["results"]:
        points[result["status"]].append((result["point"]["row_bytes"], result["point"]["ids"]))
    assert len(points["ok"]) == 2 * 9
    assert points["skipped"] == [(32768, 4), (32768, 16), (32768, 64)]


def test_the_sweep_lists_only_points_that_are_slower_by_both_margins():
    times = {1: (1.25, 1.0), 4: (109.0, 100.0), 16: (2.4, 2.0), 64: (1.0, 3.0)}
    results = [
        Result("SWEEP", "forward", who, "ok", time, point=Point(6, 2, ids))
        for ids, pair in times.items()
        for who, time in zip(["rowpool", "torch"], pair, strict=True)
    ]
    *_, row, verdict, listed = sweep.tabulate(results)
    assert row.split() == ["6/2", "0.80", "0.92", "0.83", "3.00"]
    assert verdict.startswith("1 of 4 points")
    assert listed.strip() == "16 ids, 6-byte rows of 2-byte elements: 2.40 us, torch 2.00"
