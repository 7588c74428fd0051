"""A PrivateUse1 device's faults, and what is refused there."""

import ctypes
import gc
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import plugin
import rowpool
from rowpool import _info
from rowpool.compat import flashinfer
from rowpool.nn import EmbeddingTables, QuantizedTables
from support import make_batch, make_tables, train

DEVICE = "emulator:1"
SHAPE = (10, 8)


def on_device(*numbers):
    return torch.tensor(numbers, device=DEVICE)


def rows():
    return torch.ones(SHAPE, device=DEVICE)


BAD_CALLS = {
    "index_select": lambda bad: rowpool.index_select(rows(), 0, bad),
    "embedding": lambda bad: rowpool.embedding(bad, rows()),
    "embedding_bag": lambda bad: rowpool.embedding_bag(bad[None], rows()),
    "tables": lambda bad: EmbeddingTables([SHAPE], device=DEVICE)(bad, on_device(0, 1)),
    "quantized": lambda bad: QuantizedTables([SHAPE], "int8", device=DEVICE)(bad, on_device(0, 1)),
    "rope": lambda bad: rowpool.rope(rows()[None], None, bad, rows()),
}


@pytest.mark.parametrize("family", BAD_CALLS)
def test_check_waits_for_the_device_and_raises_its_fault_once(family):
    BAD_CALLS[family](on_device(77))
    with pytest.raises(IndexError, match=r"on the GPU.*77"):
        rowpool.check()
    assert (None, 1) in plugin.waits
    rowpool.check()


def test_the_next_call_raises_a_fault():
    assert not rowpool.embedding(on_device(77), rows()).any()
    with pytest.raises(IndexError, match=r"in an earlier lookup on the GPU.*77"):
        rowpool.embedding(on_device(1), rows())


@pytest.mark.parametrize("family", ["index_select", "embedding", "embedding_bag", "rope"])
def test_raising_faults_keeps_no_memory(family):
    live_bytes = getattr(ctypes.CDLL(None), "__sanitizer_get_current_allocated_bytes", None)
    if live_bytes is None:
        pytest.skip("needs AddressSanitizer, which counts the heap exactly")
    live_bytes.restype = ctypes.c_size_t

    def heap_after(faults):
        for _ in range(faults):
            BAD_CALLS[family](on_device(77))
            with pytest.raises(IndexError, match="77"):
                BAD_CALLS[family](on_device(1))
        gc.collect()
        return live_bytes()

    before, faults = heap_after(100), 1000
    assert heap_after(faults) - before < faults  # Not a byte for each.


def test_a_capture_defers_a_fault(monkeypatch):
    rowpool.embedding(on_device(77), rows())
    monkeypatch.setattr(plugin, "capturing", True)
    assert rowpool.embedding(on_device(1), rows()).all()
    with pytest.raises(IndexError, match="77"):
        rowpool.check()


def test_quantizing_waits_for_its_stream_to_name_a_bad_row():
    values = torch.ones(SHAPE)
    values[6, 2] = torch.nan
    stream = plugin.stream_of(DEVICE, 2)
    with plugin.on_stream(stream), pytest.raises(ValueError, match="row 6 of"):
        rowpool.quantize(values.to(DEVICE), "int8")
    assert plugin.waits == [(None, stream)]


def test_a_batch_on_another_device_is_named():
    with pytest.raises(ValueError, match="ids is on emulator:0, but the tables are on emulator:1"):
        make_tables(DEVICE)(*make_batch("emulator:0"))
    with pytest.raises(RuntimeError, match="is on emulator:1 and the rows are on cpu"):
        rowpool.embedding(on_device(1), torch.ones(SHAPE))


def test_host_tables_are_refused():
    message = "tables in host memory are not supported on emulator:1"
    with pytest.raises(NotImplementedError, match=message):
        QuantizedTables([SHAPE], "int8", host_tables=True, device=DEVICE)
    tables = make_tables("cpu", host_tables=[0], cache_fraction=0.5)
    with pytest.raises(NotImplementedError, match=message):
        tables.to(DEVICE)
    assert tables.storage.is_cpu


def test_what_a_capture_cannot_hold_is_refused(monkeypatch):
    tables, heads = make_tables(DEVICE), rows()[None]
    monkeypatch.setattr(plugin, "capturing", True)
    with pytest.raises(NotImplementedError, match=r"GPU=emulator.*the first call with a theta"):
        flashinfer.apply_rope_pos_ids(heads, heads, on_device(1), rope_theta=123.0)
    with pytest.raises(NotImplementedError, match="several calls"), tables.accumulate():
        train(tables, make_batch(DEVICE))


def test_tables_on_cuda_are_refused():
    with pytest.raises(ValueError, match=r"device is cuda; .*'cpu', 'emulator', 'meta'"):
        make_tables("cuda")


def test_a_cuda_tensor_is_refused():
    rowpool.embedding(on_device(1), rows())  # The GPU of the same index is open.
    memory, device = torch.zeros(1, dtype=torch.int64), torch.device("cuda:1")
    storage = torch._C._construct_storage_from_data_pointer(memory.data_ptr(), device, 8)
    layout = {"size": [1], "stride": [1], "storage_offset": 0, "dtype": memory.dtype}
    tensor = torch._C._construct_CUDA_Tensor_From_Storage_And_Metadata(layout, storage)
    with pytest.raises(RuntimeError, match="it serves cpu and emulator, but not cuda:1"):
        rowpool.index_select(tensor, 0, tensor)


def test_another_vendors_private_device_is_refused():
    script = """
import plugin, torch
plugin.install("npu")
import rowpool
ids = torch.zeros(1, dtype=torch.int64, device="npu")
rowpool.index_select(ids, 0, ids)
"""
    command, here = [sys.executable, "-c", script], Path(__file__).parent
    result = subprocess.run(command, cwd=here, capture_output=True, text=True, check=False)
    assert result.stderr.endswith("it serves cpu and emulator, but not npu:0\n")


def test_info_lists_the_devices():
    text = _info.describe()
    assert "device 1: emulator, 64 lanes" in text
    assert "this PyTorch has no" not in text
