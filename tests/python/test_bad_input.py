"""Wrong arguments, and bad ids and offsets."""

import copy
import gc
import re
import subprocess
import sys

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import rowpool
from rowpool import _faults, _ops
from rowpool.nn import EmbeddingTables
from rowpool.optim import LARS, SGD, Adam, Optimizer, RowwiseAdagrad
from support import (
    Batch,
    assert_same,
    make_tables,
    need_caching_allocator,
    snapshot,
    steps_taken,
    train,
)

SHAPES = [(10, 4), (5, 4)]
BAD_IDS = [5, -2, 2**31, 2**32 + 1, 2**63 - 1, -(2**63)]
BAD_OFFSETS = [[1, 1, 2, 3, 4], [0, 3, 2, 3, 4], [0, 1, 2, 3, 5], [0, -1, 2, 2**40, 4]]


def batch_of(device, last_id=4, offsets=(0, 1, 2, 3, 4)):
    return Batch(torch.tensor([1, 2, 3, last_id]), torch.tensor(offsets)).to(device)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"shapes": []}, ValueError, "shapes is empty"),
        ({"shapes": (10, 4)}, TypeError, r"shapes\[0\] is 10"),
        ({"shapes": [(1e3, 4)]}, TypeError, r"shapes\[0\] is \(1000.0, 4\)"),
        ({"shapes": [(3, 4), (-1, 4)]}, ValueError, "table 1: rows is -1"),
        ({"shapes": [(3, 0)]}, ValueError, "table 0: dim is 0"),
        ({"shapes": [(2**40, 4)]}, ValueError, "rows is 1099511627776; the limit"),
        ({"shapes": [(2**70, 4)]}, ValueError, "rows is .*1180591620717411303424"),
        ({"shapes": [(3, 4), (3, 8)], "optimizer": None, "sparse": True}, ValueError, "dims .4, 8"),
        ({"sparse": True}, ValueError, "optimizer must be None"),
        ({"max_gradient": 0}, ValueError, "max_gradient is 0"),
        ({"frozen": [2]}, IndexError, "table is 2"),
        ({"table_alignment": 3}, ValueError, "table_alignment is 3"),
        ({"optimizer": Optimizer(0.1)}, TypeError, "must be a rule"),
        ({"feature_tables": [0, 2]}, ValueError, r"feature_tables\[1\] is 2"),
        ({"feature_tables": ["a"]}, TypeError, r"feature_tables\[0\] is 'a'"),
        ({"feature_tables": []}, ValueError, "feature_tables is empty"),
        ({"pooling": "max"}, ValueError, "pooling is 'max'"),
        ({"optimizer": "sgd"}, TypeError, "optimizer is 'sgd'"),
        ({"dtype": torch.float64}, TypeError, "dtype is torch.float64"),
        ({"output_dtype": torch.int8}, TypeError, "output_dtype is torch.int8"),
        ({"seed": 2**64}, ValueError, "seed is 18446744073709551616"),
        ({"on_fault": "ignore"}, ValueError, "on_fault is 'ignore'"),
        ({"device": "mps"}, ValueError, "device is mps"),
    ],
)
def test_wrong_options_are_named(device, options, error, message):
    with pytest.raises(error, match=message):
        EmbeddingTables(**{"shapes": SHAPES, "device": device} | options)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda t, b: t([1], b.offsets), TypeError, "ids is of type list"),
        (lambda t, b: t(b.ids.float(), b.offsets), TypeError, "ids is torch.float32"),
        (lambda t, b: t(b.ids, b.offsets.short()), TypeError, "offsets is torch.int16"),
        (lambda t, b: t(b.ids.view(2, 2), b.offsets), ValueError, r"ids has shape \[2, 2\]"),
        (lambda t, b: t(b.ids, b.offsets[:4]), ValueError, "offsets has 4 elements.*2 features"),
        (lambda t, b: t(b.ids, b.offsets[:0]), ValueError, "offsets has 0 elements"),
        (lambda t, b: t(b.ids.to("meta"), b.offsets), ValueError, "ids is on meta"),
        (lambda t, b: t(*b[:2], b.ids), TypeError, "per_sample_weights is torch.int64"),
        (lambda t, b: t(*b[:2], b.ids[:3] / 2), ValueError, "per_sample_weights has 3 .* has 4"),
        (lambda t, b: t(*b[:2], [1.0] * 4), TypeError, "per_sample_weights is of type list"),
        (lambda t, _: t.set_optimizer(SGD(0.1)), TypeError, "state is that of RowwiseAdagrad"),
        (lambda *_: Adam(0.1, betas=(0.9, 1 - 1e-9)), ValueError, r"betas\[1\] is 0.999999999"),
        (lambda *_: Adam(0.1, betas=0.9), TypeError, "betas is 0.9"),
        (lambda *_: LARS(0.1, trust=-1), ValueError, "trust is -1"),
        (lambda *_: RowwiseAdagrad(0.1, max_norm=0), ValueError, "max_norm is 0"),
        (lambda t, _: t.weight(2), IndexError, "table is 2; there are 2"),
        (lambda t, _: t.set_learning_rate(float("nan")), ValueError, "learning_rate is nan"),
        (lambda t, _: t.set_learning_rate(torch.ones(2)), ValueError, r"has shape \[2\]"),
        (lambda *_: SGD(lr=-1), ValueError, "lr is -1"),
        (lambda *_: RowwiseAdagrad(0.1, eps="1e-8"), TypeError, "eps is '1e-8'"),
    ],
)
def test_wrong_arguments_are_named(device, call, error, message):
    with pytest.raises(error, match=message):
        call(make_tables(device, SHAPES), batch_of(device))


def test_weights_need_pooling(device):
    batch = batch_of(device)
    with pytest.raises(ValueError, match='per_sample_weights is given, but pooling is "none"'):
        make_tables(device, SHAPES, pooling="none")(*batch[:2], batch.ids / 2)


def test_a_batch_on_another_device_is_named(cuda):
    with pytest.raises(ValueError, match="ids is on cpu, but the tables are on cuda:0"):
        make_tables(cuda, SHAPES)(*batch_of("cpu"))
    with pytest.raises(ValueError, match="offsets is on cuda:0, but the tables are on cpu"):
        make_tables("cpu", SHAPES)(batch_of("cpu").ids, batch_of(cuda).offsets)


def test_a_cpu_only_build_says_so():
    if _ops.backend_info(True)[0]:
        pytest.skip("this build has a GPU back end")
    with pytest.raises(RuntimeError, match="CPU-only: it was built with no GPU back end"):
        make_tables("cuda")


def test_a_tensor_of_another_vendors_device_is_refused_by_name():
    script = """
import torch
torch.utils.backend_registration._setup_privateuseone_for_python_backend("npu")
import rowpool
ids = torch._C._acc.create_empty_tensor((1,), torch.int64)
rowpool.index_select(ids, 0, ids)
"""
    command = [sys.executable, "-c", script]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert re.search(r"RuntimeError: this Rowpool .* npu:0", result.stderr), result.stderr


def test_running_out_of_memory_leaves_the_tables_usable(device):
    need_caching_allocator(device)
    tables = make_tables(device, [(1, 2**20)], pooling="none")
    ids = torch.zeros(2**26, dtype=torch.int32, device=device)  # Asks for 256 TiB.
    offsets = torch.tensor([0, 1], device=device)
    with pytest.raises(torch.OutOfMemoryError, match=f"the output needs {2**48} bytes"):
        tables(ids, offsets)
    assert_same(tables(ids[:1], offsets).detach(), tables.weight(0))


@pytest.mark.parametrize("on_fault", ["raise", "count"])
@pytest.mark.parametrize("bad_id", BAD_IDS)
def test_the_cpu_raises_a_bad_id_at_once(bad_id, on_fault):
    tables = make_tables("cpu", SHAPES, on_fault=on_fault)
    with pytest.raises(IndexError, match=f"id {bad_id} at position 3 .* table 1"):
        tables(*batch_of("cpu", bad_id))
    train(tables, batch_of("cpu"))
    rowpool.check()
    assert (steps_taken(tables), tables.fault_count) == (1, 0)


@pytest.mark.parametrize("offsets", BAD_OFFSETS)
@pytest.mark.parametrize("pooling", ["sum", "none"])
def test_bad_offsets_raise_and_change_nothing(device, pooling, offsets):
    tables = make_tables(device, SHAPES, pooling=pooling)
    before = snapshot(tables)

    def step():
        train(tables, batch_of(device, offsets=offsets))
        rowpool.check()

    with pytest.raises(IndexError, match=r"offset -?\d+ at position \d"):
        step()
    assert_same(snapshot(tables), before)


@pytest.mark.parametrize("bad_id", BAD_IDS)
def test_on_a_gpu_a_bad_id_acts_as_a_pruned_one_until_check_raises(cuda, bad_id):
    tables = make_tables(cuda, SHAPES)
    twin = copy.deepcopy(tables)
    assert_same(train(tables, batch_of(cuda, bad_id)), train(twin, batch_of(cuda, -1)))
    assert_same(snapshot(tables), snapshot(twin))
    with pytest.raises(IndexError, match=rf"id {bad_id} at position 3 .* table 1.*in all: 1\)"):
        rowpool.check()
    rowpool.check()


def test_only_the_owners_next_forward_raises(cuda):
    tables, good = make_tables(cuda, SHAPES), batch_of(cuda)
    output = tables(*batch_of(cuda, 5))
    torch.cuda.synchronize()
    output.sum().backward()
    train(copy.deepcopy(tables), good)
    train(make_tables(cuda, SHAPES), good)
    assert tables.fault_count == 1
    with pytest.raises(IndexError, match="id 5 at position 3"):
        tables(*good)
    train(tables, good)
    rowpool.check()
    assert (steps_taken(tables), tables.fault_count) == (2, 0)


def test_a_forward_repeated_inside_backward_does_not_raise(cuda):
    tables, bad = make_tables(cuda, SHAPES), batch_of(cuda, 5)
    output = checkpoint(lambda: tables(*bad).sin(), use_reentrant=False)
    torch.cuda.synchronize()
    output.sum().backward()
    assert steps_taken(tables) == 1
    with pytest.raises(IndexError, match="id 5"):
        rowpool.check()


def test_a_counting_module_never_raises(cuda):
    tables = make_tables(cuda, SHAPES, on_fault="count")
    for calls in range(1, 4):
        train(tables, batch_of(cuda, 5))
        rowpool.check()
        assert tables.fault_count == calls


def test_check_reports_a_module_that_has_gone(cuda):
    make_tables(cuda, SHAPES)(*batch_of(cuda, 5))
    gc.collect()
    with pytest.raises(IndexError, match="id 5"):
        rowpool.check()


def test_fault_records_are_reused_and_start_empty(device):
    batch = batch_of(device, 5 if device == "cuda" else 4)
    gc.collect()
    limit = max(len(_faults._released), _faults._RESTING_NUMBERS) + 2
    numbers = set()
    for _ in range(limit + 10):
        tables = make_tables(device, SHAPES, on_fault="count")
        assert tables.fault_count == 0
        tables(*batch).cpu()
        numbers.add(tables._faults.number)
    assert len(numbers) <= limit


@pytest.mark.parametrize(
    "call",
    [
        lambda weight, ids: rowpool.index_select(weight, 0, ids),
        lambda weight, ids: rowpool.embedding(ids, weight),
        lambda weight, ids: rowpool.embedding(ids.view(2, -1), weight, scale=2.0),
        lambda weight, ids: rowpool.embedding(ids, rowpool.quantize(weight, "int8")),
        lambda weight, ids: rowpool.embedding_bag(ids.view(2, -1), weight),
        lambda weight, ids: rowpool.embedding_bag(ids, weight, ids[:1]),
        lambda weight, ids: make_tables(weight.device)(ids, ids[:1]),
    ],
)
def test_too_many_ids_are_refused_before_anything_is_sized_by_them(device, call):
    ids = torch.zeros(1, dtype=torch.long, device=device).expand(2**40)
    with pytest.raises(ValueError, match=f"has {2**40} elements; the limit is 2147418112"):
        call(torch.ones(1, 64, device=device), ids)
