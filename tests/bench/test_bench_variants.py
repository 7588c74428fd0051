import pytest
import torch

from rowpool.__main__ import main
from rowpool.bench.variants import OPTIMIZERS, SHAPES
from rowpool.bench.workloads import WORKLOADS, draw_batches

T2_IDS = 2_621_440


def test_every_shape_and_optimizer_is_timed_and_checked(bench, device):
    status, report = bench("C", "O", "--device", device)
    results = report["results"]
    assert [result for result in results if result["status"] != "ok"] == []
    assert status == 0
    assert [(one["workload"], one["contender"]) for one in results if one["phase"] == "step"] == [
        ("C0", "rowpool"),
        ("C0", "compat"),
        *((name, "rowpool") for name in [*SHAPES, *OPTIMIZERS][1:]),
    ]
    for result in results:
        assert result["microseconds"] > 0
        assert result["method"] == ("graph" if device == "cuda" else "eager")
        has_host_time = (device, result["workload"]) == ("cuda", "C0")
        assert (result["host_microseconds"] is not None) == has_host_time


def test_times_per_id_are_compared_with_t2s(capsys):
    def last_lines(*names):
        assert main(["bench", *names, "--phase", "step", "--shrink", "256"]) == 0
        return [line.split() for line in capsys.readouterr().out.splitlines()[-2:]]

    usual, other = last_lines("C0", "C5")
    assert usual[-1] == "1.00x"
    assert float(other[-1][:-1]) == pytest.approx(float(other[-2]) / float(usual[-2]), rel=0.02)
    assert last_lines("C5")[-1][-2:] == ["needs", "C0"]


@pytest.mark.parametrize(
    ("name", "ids"),
    [
        ("C0", T2_IDS),
        ("C1", T2_IDS),
        ("C2", T2_IDS),
        ("C3", 2_620_000),
        ("C4", 1_000_000),
        ("C5", 640),
        ("C6", 10 * T2_IDS),
        ("C7", T2_IDS),
        *((name, T2_IDS) for name in OPTIMIZERS),
    ],
)
def test_each_has_t2s_width_and_fits_80_gb(name, ids):
    work = (SHAPES | OPTIMIZERS)[name]
    assert sum(work.id_counts) == ids
    assert set(work.dims) == set(WORKLOADS["T2"].dims)
    assert work.bytes_needed() < 60e9


def test_shrinking_keeps_what_a_shape_is_about():
    def first_batch(name):
        work = SHAPES[name].shrunk(rows_by=2560, batch_by=256)
        batch = draw_batches(work, torch.device("cpu"))[0]
        assert [len(bags.ids) for bags in batch] == work.id_counts
        return batch

    assert torch.cat([bags.ids for bags in first_batch("C1")]).unique().tolist() == [780]
    assert first_batch("C2")[0].ids.unique().tolist() == [0, 1]
    assert first_batch("C4")[0].lengths.tolist() == [3906]
    assert {len(bags.lengths) for bags in first_batch("C7")} == set(range(8, 24))
