import os
import subprocess
import sys

import pytest
import torch

from rowpool.bench import limit
from rowpool.bench.workloads import Bags, Table, Workload

# Triton reads its mode on import, so the kernel gets a process of its own.
TOUCH = """
import sys
import torch
from rowpool.bench.touch_rows import touch_rows
with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
    table = torch.randint(100, (500, int(sys.argv[1])), dtype=torch.int32)
    state, rows = torch.zeros(500), torch.randperm(500)[:150].int()
expected = table.index_add(0, rows, torch.ones_like(table[rows]))
assert touch_rows(table, state, rows, update=False).sum() == table[rows].sum()
touch_rows(table, state, rows, update=True)
assert torch.equal(table, expected)
assert torch.equal(state, rows.bincount(minlength=500).float())
"""


@pytest.mark.parametrize("width", ["32", "20"])
def test_the_kernel_touches_each_row_once(width):
    pytest.importorskip("triton")
    environment = {**os.environ, "TRITON_INTERPRET": "0" if torch.cuda.is_available() else "1"}
    result = subprocess.run([sys.executable, "-c", TOUCH, width], env=environment, check=False)
    assert result.returncode == 0


def test_the_cpu_limit_counts_each_distinct_row_once(monkeypatch):
    monkeypatch.setattr(limit, "copy_bandwidth", lambda _: 1.0)
    work = Workload("", [Table(9, 4, 3)] * 2, batch_size=1, dtype=torch.float16)
    bags = Bags(torch.tensor([5, 5, 7]), torch.tensor([3]))
    ids, output, rows, state = 6 * 8, 8 * 4, 4 * 8, 4 * 4
    forward, backward = ids + rows + output, ids + output + 2 * (rows + state)
    limits = limit.measure_limits(work, [[bags, bags]] * 2, torch.device("cpu"))
    assert limits == {"forward": forward, "step": forward + backward}
