import pytest
import torch

import rowpool
from rowpool.__main__ import main
from rowpool.bench import rope_fusion, timing
from rowpool.bench.family import Options
from rowpool.bench.rope_workloads import WORKLOADS, draw_tokens

CPU = torch.device("cpu")


def test_every_rope_and_fusion_is_timed_and_checked(bench, device):
    status, report = bench("R", "F", "--device", device, "--no-limit")
    assert [result for result in report["results"] if result["status"] != "ok"] == []
    assert status == 0
    contenders = {}
    for result in report["results"]:
        contenders.setdefault(result["workload"], []).append(result["contender"])
        assert result["microseconds"] > 0
        assert result["method"] == ("graph" if device == "cuda" else "eager")
        assert (result["host_microseconds"] is not None) == (device == "cuda")
    assert contenders == {
        **{name: ["rowpool", "torch"] for name in WORKLOADS},
        **{name: ["rowpool", "torch.index_select", "torch"] for name in ("R1", "R13")},
        **{name: ["rowpool", "apart"] for name in rope_fusion.WORKLOADS},
    }


def test_the_checks_hold_after_many_runs_in_place(bench, device, monkeypatch):
    monkeypatch.setattr(timing, "ROUNDS", 50)
    assert bench("R3", "F4", "--device", device, "--no-limit")[0] == 0


def test_published_workloads_move_the_same_bytes():
    works = [*WORKLOADS.values(), *rope_fusion.WORKLOADS.values()]
    at_3_terabytes_a_second = [round(work.bytes_moved() / 3e6, 1) for work in works]
    assert at_3_terabytes_a_second[:4] == [0.0, 0.4, 14.3, 114.7]
    assert at_3_terabytes_a_second[4:12] == [114.7, 114.7, 111.9, 114.7, 111.8, 114.8, 57.4, 21.5]
    assert at_3_terabytes_a_second[-2:] == [18.5, 17.1]


def test_each_batch_has_its_own_activations_and_positions():
    batches = draw_tokens(WORKLOADS["R3"].shrunk(rows_by=1, batch_by=16), CPU)
    assert len({batch.packed.data_ptr() for batch in batches}) == 8
    assert torch.cat([batch.positions for batch in batches]).tolist() == list(range(8 * 128))
    assert batches[0].q.stride() == batches[0].k.stride() == (48 * 128, 128, 1)
    decoded = torch.cat([batch.positions for batch in draw_tokens(WORKLOADS["R2"], CPU)])
    assert len(decoded.unique()) > 500
    assert decoded.max() > 100_000
    transposed = draw_tokens(WORKLOADS["R6"].shrunk(rows_by=1, batch_by=256), CPU)[0]
    assert transposed.packed.transpose(1, 2).is_contiguous()


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("R4", {"inverse": True}),
        ("R4", {"inplace": False}),
        ("R5", {"interleaved": False}),
        ("R10", {"axes": (0,) * 17 + (1,) * 23 + (2,) * 24}),
        ("R11", {"rotary_offset": 2}),
    ],
)
def test_a_wrong_option_fails(failure, monkeypatch, name, change):
    rope = rowpool.rope
    monkeypatch.setattr(rowpool, "rope", lambda *given, **options: rope(*given, **options | change))
    assert "wrong in q" in failure(name, "forward")


@pytest.mark.parametrize("name", ["R6", "R8"])
def test_one_wrong_element_fails(failure, monkeypatch, name):
    rope = rowpool.rope

    def rope_wrongly(*given, **options):
        q, k = rope(*given, **options)
        k[(-1,) * k.dim()].add_(0.03)
        return q, k

    monkeypatch.setattr(rowpool, "rope", rope_wrongly)
    assert "1 of 65536 values are wrong in k" in failure(name, "forward")


@pytest.mark.parametrize(
    ("name", "spoil", "reason"),
    [
        ("F3", lambda norm, **_: {"norm": norm._replace(k_weight=norm.q_weight)}, "wrong in k"),
        ("F3", lambda slots, **_: {"slots": slots.flip(0)}, "wrong in the cache of k"),
        ("F3", lambda slots, **_: {"slots": slots.clamp(max=-1)}, "the wrong slots"),
        ("F4", lambda cache, **_: {"cache": cache._replace(v_scale=cache.k_scale)}, "cache of v"),
    ],
)
def test_a_wrong_fusion_fails(failure, monkeypatch, name, spoil, reason):
    fused = rowpool.fused_rope

    def fuse_wrongly(*given, **options):
        is_whole = "norm" in options and "cache" in options
        return fused(*given, **options | (spoil(**options) if is_whole else {}))

    monkeypatch.setattr(rowpool, "fused_rope", fuse_wrongly)
    assert reason in failure(name, "forward")


def test_the_report_has_quoted_times_ratios_and_host_times(capsys, monkeypatch):
    def lines(*names):
        assert main(["bench", *names, "--shrink", "256", "--no-limit"]) == 0
        rows = [line.split() for line in capsys.readouterr().out.splitlines() if line]
        return {row[0]: row for row in rows}

    assert lines("R5")["R5:"][-2:] == ["needs", "R4"]
    monkeypatch.setattr(Options, "is_as_quoted", True)
    found = lines("R1", "R4", "R5")
    assert {"132.0", "129.0"} < set(found["R4"])
    assert "not rerun" in " ".join(found["flashinfer_h100"])
    over_r4 = float(found["R5"][2]) / float(found["R4"][2])
    assert float(found["R5:"][-1][:-1]) == pytest.approx(over_r4, rel=0.03)
    rope, select, ratio = found["R1:"][-3:]
    assert float(ratio[:-1]) == pytest.approx(float(rope) / float(select), rel=0.03)
