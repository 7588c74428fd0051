import pytest
import torch

from rowpool.bench.workloads import WORKLOADS, Table, Workload, draw_batches, join

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    ("name", "tables", "table_bytes", "bags"),
    [
        ("T1", 32, 32_768_000_000, 131_072),
        ("T2", 32, 32_768_000_000, 131_072),
        ("T3", 32, 16_384_000_000, 131_072),
        ("T4", 26, 14_942_509_056, 212_992),
        ("T5", 64, 4_096_000_000, 262_144),
        ("T6", 26, 13_312_000_000, 53_248),
        ("T7", 48, 8_064_000_000, 196_608),
    ],
)
def test_published_shapes_do_not_drift(name, tables, table_bytes, bags):
    work = WORKLOADS[name]
    assert len(work.tables) == tables
    assert sum(rows * dim for rows, dim, _ in work.tables) * work.dtype.itemsize == table_bytes
    assert len(work.tables) * work.batch_size == bags


def test_skewed_batches_differ_but_share_their_hottest_row():
    torch.manual_seed(0)
    batches = draw_batches(Workload("", [Table(1000, 4, 20)], 1000), CPU)
    counts = torch.stack([batch[0].ids.bincount(minlength=1000) for batch in batches])
    assert len(counts.unique(dim=0)) == 8
    assert len(counts.argmax(1).unique()) == 1
    first, second = counts.sum(0).topk(2).values
    assert first / second == pytest.approx(2**1.15, rel=0.03)


def test_jagged_bags_average_ten_ids_and_some_are_empty():
    torch.manual_seed(0)
    ids, offsets = join(draw_batches(Workload("", [Table(50, 4, None)] * 2, 20_000), CPU)[0])
    assert (offsets[0], offsets[-1], len(offsets)) == (0, len(ids), 40_001)
    assert offsets.diff().float().mean() == pytest.approx(10, rel=0.03)
    assert (offsets.diff() == 0).float().mean() == pytest.approx(1 / 11, rel=0.05)
