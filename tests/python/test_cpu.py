"""What only the CPU has: huge pages, and a choice of instruction sets."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import rowpool
from rowpool import _ops

# Over 32 MiB even as int8. glibc may serve less from its heap, whose pages keep earlier advice.
ROWS, DIM = 140_000, 240
SHAPES = [(ROWS, DIM)]

needs_huge_pages = pytest.mark.skipif(
    not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="the system has none"
)


def is_advised(tensor):
    middle = tensor.data_ptr() + tensor.nbytes // 2
    mappings = Path("/proc/self/smaps").read_text()
    for first, end, flags in re.findall(r"(?ms)^(\w+)-(\w+) .*?^VmFlags:([^\n]*)", mappings):
        if int(first, 16) <= middle < int(end, 16):
            return "hg" in flags.split()
    raise AssertionError("the tensor is not mapped")


def trained(**options):
    return rowpool.nn.EmbeddingTables(SHAPES, optimizer=rowpool.optim.Adagrad(0.1), **options)


@needs_huge_pages
@pytest.mark.parametrize(
    "make",
    [
        lambda: trained().weight(0),
        lambda: trained().optimizer_state(0)["sum"],
        lambda: trained(host_tables=True).weight(0),
        lambda: trained(device="meta").to_empty(device="cpu").weight(0),
        lambda: rowpool.nn.EmbeddingTables(SHAPES, optimizer=None).weight(0),
        lambda: rowpool.nn.QuantizedTables(SHAPES, "int8").padded_rows(0),
        lambda: rowpool.quantize(torch.ones(SHAPES[0]), "int8").data,
        lambda: rowpool.nn.EmbeddingBag(*SHAPES[0]).weight,
        lambda: rowpool.embedding(torch.zeros(ROWS, dtype=torch.int64), torch.ones(1, DIM)),
    ],
)
def test_large_tables_and_outputs_ask_for_huge_pages(make):
    assert is_advised(make())


@needs_huge_pages
def test_a_callers_own_table_is_left_alone():
    table = torch.empty(ROWS, DIM)
    rowpool.embedding(torch.tensor([0]), table)
    assert not is_advised(table)


def run_on(target):
    environment = {**os.environ, "ROWPOOL_CPU_TARGET": target}
    code = "import rowpool; print(rowpool._ops.device_name(False, 0))"
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


def test_the_environment_picks_an_instruction_set():
    plainest = _ops.backend_info(False)[1].split(",")[-1]
    assert run_on(plainest).stdout.strip() == plainest


def test_an_unknown_instruction_set_is_refused_by_name():
    assert "ROWPOOL_CPU_TARGET is 'MMX', but this processor has only " in run_on("MMX").stderr
