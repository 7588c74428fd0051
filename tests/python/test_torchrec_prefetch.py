"""TorchRec's prefetch reaches the tables, with the batch that its forward will bring."""

from unittest import mock

import pytest

pytest.importorskip("torchrec")

import torch
import torch.distributed as dist
from torchrec.distributed import sharding_plan as plans

import torchrec_support as support
from rowpool.nn import EmbeddingTables
from torchrec_ranks import on_both_ranks

pytestmark = pytest.mark.torchrec


def with_a_cache():
    """The CPU has none."""
    return mock.patch.object(EmbeddingTables, "cache_bytes", 1)


def spy_on(method):
    original = getattr(EmbeddingTables, method)
    return mock.patch.object(EmbeddingTables, method, autospec=True, side_effect=original)


def batch_of(call):
    return [tensor.tolist() for tensor in call.args[1:3]]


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
    assert [*map(batch_of, prefetch.call_args_list)] == [*map(batch_of, forward.call_args_list)]


@pytest.mark.parametrize("one_module_a_table", [False, True])
@pytest.mark.parametrize("kind", ["bags", "sequences"])
def test_the_forward_gets_the_batch_of_the_prefetch(kind, one_module_a_table):
    on_both_ranks(prefetch_and_look_up, kind, one_module_a_table)
