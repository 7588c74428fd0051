"""A batch that TorchRec has prefetched is not prefetched again by its forward."""

from unittest import mock

import pytest

pytest.importorskip("torchrec")

import torch
import torch.distributed as dist
from torchrec.distributed import sharding_plan as plans

import torchrec_support as support
from rowpool.compat.fbgemm import ComputeDevice, EmbeddingLocation
from rowpool.nn import EmbeddingTables
from rowpool.torchrec._tables import SplitTableBatchedEmbeddingBagsCodegen
from torchrec_ranks import on_both_ranks

pytestmark = pytest.mark.torchrec


def with_a_cache():
    """The CPU has none."""
    return mock.patch.object(EmbeddingTables, "cache_bytes", 1)


def spy_on(method):
    original = getattr(EmbeddingTables, method)
    return mock.patch.object(EmbeddingTables, method, autospec=True, side_effect=original)


def are_same_tensors(call, other):
    return call.args[1] is other.args[1] and call.args[2] is other.args[2]


def prefetch_and_look_up(kind, one_module_a_table):
    fused = {"prefetch_pipeline": True, "use_one_tbe_per_table": one_module_a_table}
    sharder = support.OUR_SHARDERS[kind == "sequences"](fused_params=fused)
    cached = dict.fromkeys(support.TABLES, plans.table_wise(0, compute_kernel="fused_uvm_caching"))
    model = support.shard(support.Scorer(getattr(support, kind)()), sharder, cached)
    module, features = model.module.collection, next(support.batches()).sparse_features
    expected = support.looked_up(module(features))
    context = module.create_context()
    inputs = module.input_dist(context, features).wait().wait()
    with with_a_cache(), spy_on("prefetch") as prefetch, spy_on("forward") as forward:
        module.prefetch(inputs)
        found = support.looked_up(module.compute_and_output_dist(context, inputs))
    assert torch.equal(found, expected)
    if dist.get_rank() == 0:
        assert prefetch.call_count == (len(support.TABLES) if one_module_a_table else 1)
    for calls in zip(prefetch.call_args_list, forward.call_args_list, strict=True):
        assert are_same_tensors(*calls)


@pytest.mark.parametrize("one_module_a_table", [False, True])
@pytest.mark.parametrize("kind", ["bags", "sequences"])
def test_the_forward_gets_the_tensors_of_the_prefetch(kind, one_module_a_table):
    on_both_ranks(prefetch_and_look_up, kind, one_module_a_table)


def table_on(device):
    place = (EmbeddingLocation.MANAGED_CACHING, ComputeDevice.CUDA)
    if device == "cpu":
        place = (EmbeddingLocation.HOST, ComputeDevice.CPU)
    table = SplitTableBatchedEmbeddingBagsCodegen([(1000, 4, *place)], device=device)
    table.init_embedding_weights_uniform(-1, 1)
    return table


@pytest.mark.parametrize("change", ["copied", "written", "shorter", "more bags", "overtaken"])
def test_another_batch_keeps_its_own_offsets(change):
    table, ids, offsets = table_on("cpu"), torch.arange(6), torch.tensor([0, 1, 6])
    with with_a_cache():
        table.prefetch(ids, torch.tensor([0, 3, 6]))
    if change == "copied":
        ids = ids.clone()
    elif change == "written":
        ids += 1
    elif change == "shorter":
        ids, offsets = ids[:4], torch.tensor([0, 1, 4])
    elif change == "more bags":
        offsets = torch.tensor([0, 1, 2, 6])
    else:
        table(ids.clone(), offsets)
    rows = table.split_embedding_weights()[0]
    expected = torch.nn.functional.embedding_bag(ids, rows, offsets[:-1], mode="sum")
    support.assert_close(table(ids, offsets), expected)


def test_the_cache_counts_each_row_once(cuda):
    table, ids = table_on(cuda), torch.arange(12, device=cuda)
    offsets = torch.tensor([0, 3, 6], dtype=torch.int32, device=cuda)
    for start in (0, 6):
        table.prefetch(ids[start : start + 6], offsets)
    for start in (0, 6):
        table(ids[start : start + 6], offsets.long()).sum().backward()
    counts = table.tables.cache_counts()
    assert (counts.hits, counts.misses + counts.overflows) == (0, 12)
