import importlib.util

import pytest
import torch

from rowpool.__main__ import main
from rowpool.bench import limit, quantized
from rowpool.bench.family import Options
from rowpool.bench.workloads import QUANTIZED_WORKLOADS, Bags, QuantizedWorkload, Table, join


def test_every_quantized_workload_is_timed_and_checked(bench, device):
    status, report = bench("I", "--device", device)
    assert [result for result in report["results"] if result["status"] == "failed"] == []
    assert status == 0
    contenders = [result["contender"] for result in report["results"]]
    peers = ["fbgemm_gpu", "torch"] if device == "cpu" else ["fbgemm_gpu"]
    assert contenders == ["rowpool", "compat", *peers, "limit"] * 8  # Shrunk: none is quoted.
    has_fbgemm = device == "cpu" and importlib.util.find_spec("fbgemm_gpu")
    for result in report["results"]:
        if result["contender"] != "fbgemm_gpu" or has_fbgemm:
            assert result["microseconds"] > 0, result
        if result["contender"] in ("rowpool", "compat"):
            assert result["method"] == ("graph" if device == "cuda" else "eager")
            assert (result["host_microseconds"] is not None) == (device == "cuda")


@pytest.mark.parametrize(
    ("name", "table"), [("I1", 31), ("I2", 31), ("I3", 31), ("I7", 7), ("I8", 15)]
)
def test_one_wrong_id_fails_the_forward(failure, monkeypatch, name, table):
    def join_wrongly(batch):
        ids, offsets = join(batch)
        assert ids.dtype == offsets.dtype == torch.int32
        ids[-1] = int(ids[-1] == 0)
        return ids, offsets

    monkeypatch.setattr(quantized, "join", join_wrongly)
    assert f"the output of table {table}" in failure(name, "forward")


@pytest.mark.parametrize("row_format", ["fp16", "int8", "int4"])
def test_rows_are_random_in_every_column(device, row_format):
    work = QuantizedWorkload("", [Table(500, 32, 1)], 1, row_format=row_format)
    tables, (rows,) = quantized.CONTENDERS["rowpool"](work, torch.device(device))
    quantized._fill([rows], row_format)
    values = tables.dequantize(0)
    assert values.abs().max() <= 1.001
    assert values.std(0).min() > 0.3


@pytest.mark.parametrize(
    ("name", "table_bytes", "ids", "output_bytes"),
    [
        ("I1", 5_120_000_000, 2_621_440, 33_554_432),
        ("I2", 9_216_000_000, 2_621_440, 33_554_432),
        ("I3", 16_384_000_000, 2_621_440, 33_554_432),
        ("I4", 2_048_000_000, 1_048_576, 16_777_216),
        ("I5", 2_048_000_000, 5_242_880, 8_388_608),
        ("I6", 2_080_000_000, 16_640, 425_984),
        ("I7", 1_280_000_000, 655_360, 167_772_160),
        ("I8", 512_000_000, 819_200, 262_144),
    ],
)
def test_published_shapes_do_not_drift(name, table_bytes, ids, output_bytes):
    work = QUANTIZED_WORKLOADS[name]
    assert sum(rows * work.row_stride(dim) for rows, dim, _ in work.tables) == table_bytes
    assert sum(length for _, _, length in work.tables) * work.batch_size == ids
    assert work.output_bytes() == output_bytes
    assert work.skewed == (name in ("I5", "I6"))


def test_the_cpu_limit_counts_padded_rows_and_a_16_bit_output(monkeypatch):
    monkeypatch.setattr(limit, "copy_bandwidth", lambda _: 1.0)
    work = QuantizedWorkload("", [Table(9, 32, 3)], batch_size=1)
    bags = Bags(torch.tensor([5, 5, 7], dtype=torch.int32), torch.tensor([3]))
    limits = limit.measure_limits(work, [[bags]], torch.device("cpu"))
    assert limits["forward"] == 3 * 4 + 2 * 32 + 32 * 2


@pytest.mark.parametrize(
    ("card", "shrink", "quoted"),
    [
        ("NVIDIA H100 80GB HBM3", 1, True),
        ("NVIDIA H100 80GB HBM3", 2, False),
        ("NVIDIA H200", 1, False),
    ],
)
def test_times_are_quoted_only_for_their_own_card_and_size(monkeypatch, card, shrink, quoted):
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: card)
    options = Options(torch.device("cuda"), ["forward"], True, True, shrink, shrink)
    assert options.is_as_quoted == quoted


def test_a_quoted_time_says_so(capsys, monkeypatch):
    monkeypatch.setattr(Options, "is_as_quoted", True)
    assert main(["bench", "I6", "--shrink", "256", "--no-limit"]) == 0
    printed = capsys.readouterr().out
    assert " 9.30 (" in printed
    assert "fbgemm_h100 quoted: FBGEMM 1.6.0" in printed
