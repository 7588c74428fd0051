"""Two ranks train through Rowpool's sharders as they do through TorchRec's own."""

import copy
import functools
from unittest import mock

import pytest

pytest.importorskip("torchrec")

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
import torchrec
from torchrec.distributed import DistributedModelParallel, TrainPipelineSparseDist
from torchrec.distributed import sharding_plan as plans
from torchrec.distributed.fbgemm_qcomm_codec import (
    CommType,
    QCommsConfig,
    get_qcomm_codecs_registry,
)
from torchrec.distributed.fp_embeddingbag import FeatureProcessedEmbeddingBagCollectionSharder
from torchrec.distributed.mc_embedding import ManagedCollisionEmbeddingCollectionSharder
from torchrec.distributed.mc_embeddingbag import ManagedCollisionEmbeddingBagCollectionSharder
from torchrec.distributed.model_tracker.types import DeltaTrackerConfig, TrackingMode
from torchrec.distributed.types import ShardingPlan, ShardingType
from torchrec.modules import mc_embedding_modules, mc_modules
from torchrec.modules.feature_processor_ import PositionWeightedModuleCollection
from torchrec.modules.fp_embedding_modules import FeatureProcessedEmbeddingBagCollection

import torchrec_support as support
from torchrec_ranks import on_both_ranks
from torchrec_support import (
    BAGS,
    CPU,
    OUR_SHARDERS,
    STOCK_SHARDERS,
    TABLES,
    Scorer,
    assert_close,
    batches,
    build,
    local_copy,
    shard,
    state_of,
    train,
)

pytestmark = pytest.mark.torchrec

MAIN_SHARDINGS = ["table_wise", "column_wise", "row_wise", "data_parallel"]
SHARDINGS = [*MAIN_SHARDINGS, "table_column_wise", "table_row_wise", "grid_shard"]
MEAN = torchrec.PoolingType.MEAN
SGD = (torch.optim.SGD, {"lr": 0.5})


def check_like_stock(make, *arguments, **options):
    """`make(ours, ...)` builds the model."""
    data = list(batches(options.get("weighted", False)))
    stock, ours = (make(is_ours, *arguments, **options) for is_ours in (False, True))
    assert all(map(support.is_ours, support.tables_in(ours)))
    first = local_copy(state_of(ours))
    torch.testing.assert_close(first, local_copy(state_of(stock)), rtol=0, atol=0)
    assert_close(train(ours, copy.deepcopy(data)), train(stock, data))
    assert_close(local_copy(state_of(ours)), local_copy(state_of(stock)))
    return len(support.tables_in(ours))


def like_stock(*arguments, **options):
    assert sum(on_both_ranks(check_like_stock, *arguments, **options)) > 0


def test_every_sharding_is_tested():
    assert set(SHARDINGS) == {kind.value for kind in ShardingType}


@pytest.mark.parametrize("sharding", SHARDINGS)
def test_a_dlrm_trains_as_in_stock_torchrec(sharding):
    like_stock(build, sharding)


@pytest.mark.parametrize("sharding", MAIN_SHARDINGS)
@pytest.mark.parametrize(
    "options", [{"weighted": True}, {"pooling": MEAN}], ids=["weights", "mean"]
)
def test_weights_and_means(sharding, options):
    like_stock(build, sharding, **options)


@pytest.mark.parametrize("optimizer", [SGD, (torch.optim.Adagrad, {"lr": 0.1, "eps": 1e-3})])
def test_pytorchs_optimizers_in_backward(optimizer):
    like_stock(build, "column_wise", optimizer)


@pytest.mark.parametrize("sharding", ["table_wise", "column_wise", "row_wise"])
def test_sequences(sharding):
    like_stock(support.build_sequences, sharding)


def unique_ids(_sizes, _groups, offsets, ids):
    """FBGEMM has this operator only for GPUs. Each feature's distinct ids go in its first bag."""
    counts = offsets[:: support.BATCH_SIZE].diff()
    features = torch.arange(len(counts)).repeat_interleave(counts)
    pairs, places = torch.stack([features, ids]).unique(dim=1, return_inverse=True)
    lengths = torch.bincount(pairs[0] * support.BATCH_SIZE, minlength=len(offsets) - 1)
    return (
        lengths,
        torch.ops.fbgemm.asynchronous_complete_cumsum(lengths),
        pairs[1].contiguous(),
        places,
    )


def check_deduplicated_sequences(sharding):
    def make(ours):
        return support.build_sequences(ours, sharding, use_index_dedup=ours)

    with mock.patch.object(torch.ops.fbgemm, "jagged_unique_indices", create=True) as operator:
        operator.side_effect = unique_ids
        check_like_stock(make)
    assert operator.call_count == support.STEPS


@pytest.mark.parametrize("sharding", ["table_wise", "row_wise"])
def test_deduplicated_sequences(sharding):
    on_both_ranks(check_deduplicated_sequences, sharding)


def check_data_parallel_sequences():
    """FBGEMM's dense module pools them on a CPU, so the reference is torch.nn.Embedding."""
    ours = support.build_sequences(True, "data_parallel")
    unsharded = DistributedModelParallel(Scorer(support.sequences()), plan=ShardingPlan({}))
    unsharded.load_state_dict(ours.state_dict())
    assert_close(train(ours, batches()), train(unsharded, batches()))
    assert_close(ours.state_dict(), unsharded.state_dict())


def test_data_parallel_sequences():
    on_both_ranks(check_data_parallel_sequences)


def build_mixed(ours):
    shardings = [plans.column_wise([1, 0, 1, 0]), plans.row_wise(), plans.table_wise(rank=1)]
    return build(ours, dict(zip(TABLES, shardings, strict=True)))


def build_on_one_rank(ours):
    return build(ours, dict.fromkeys(TABLES, plans.table_wise(rank=1)))


def build_with_compression(ours):
    torch.manual_seed(0)
    codecs = get_qcomm_codecs_registry(QCommsConfig(CommType.FP16, CommType.FP16), device=CPU)
    sharder = (OUR_SHARDERS if ours else STOCK_SHARDERS)[0](qcomm_codecs_registry=codecs)
    return shard(support.dlrm(support.bags()), sharder, "table_wise")


def build_with_position_weights(ours):
    torch.manual_seed(0)
    positions = PositionWeightedModuleCollection(dict.fromkeys(support.FEATURE_ROWS, 4))
    collection = FeatureProcessedEmbeddingBagCollection(support.bags(weighted=True), positions)
    inner = (OUR_SHARDERS if ours else STOCK_SHARDERS)[0]()
    sharder = FeatureProcessedEmbeddingBagCollectionSharder(inner)
    return shard(Scorer(collection), sharder, "table_wise")


@pytest.mark.parametrize(
    "make", [build_mixed, build_on_one_rank, build_with_compression, build_with_position_weights]
)
def test_other_models(make):
    like_stock(make)


def check_an_empty_shard(optimizer):
    """It is the first table: if the last has no rows, FBGEMM reads past its list of row counts."""
    with (
        mock.patch.dict(TABLES, users=(1, ["user"])),
        mock.patch.dict(support.FEATURE_ROWS, user=1),
    ):
        (table,) = support.tables_in(build(False, "row_wise"))
        rows = [spec[0] for spec in table.embedding_specs]
        assert rows == [[1, 10, 2], [0, 10, 1]][dist.get_rank()]
        check_like_stock(build, "row_wise", optimizer)


@pytest.mark.parametrize("optimizer", [SGD, support.ROWWISE_ADAGRAD])
def test_a_table_with_fewer_rows_than_ranks(optimizer):
    on_both_ranks(check_an_empty_shard, optimizer)


def check_which_kernels_run(make, sharding):
    runs = [functools.partial(train, make(ours, sharding), batches()) for ours in (True, False)]
    (ours, theirs), (stock_ours, stock_theirs) = map(support.table_operators, runs)
    assert any("forward" in name for name in ours)
    assert any("update" in name or "gradient" in name for name in ours)
    assert not theirs
    assert stock_theirs
    assert not stock_ours


@pytest.mark.parametrize(
    ("make", "sharding"),
    [(build, "column_wise"), (build, "data_parallel"), (support.build_sequences, "row_wise")],
)
def test_our_kernels_run_and_fbgemms_do_not(make, sharding):
    on_both_ranks(check_which_kernels_run, make, sharding)


def expanded(batch):
    """A variable batch, with every sample's bags written out."""
    features = batch.sparse_features
    by_key = features.to_dict()
    chosen = [
        bag
        for key, samples in zip(*features.inverse_indices(), strict=True)
        for bag in map(by_key[key].to_dense().__getitem__, samples.tolist())
    ]
    lengths = torch.tensor([len(bag) for bag in chosen], dtype=torch.int32)
    plain = torchrec.KeyedJaggedTensor(features.keys(), torch.cat(chosen), lengths=lengths)
    return type(batch)(batch.dense_features, plain, batch.labels)


def check_variable_batches(sharding, fused):
    """On a CPU, FBGEMM serves few of these, so stock TorchRec gets the same samples in full."""
    stock, ours = (build(is_ours, sharding, fused=fused) for is_ours in (False, True))
    data = list(batches(variable=True, by_rank=sharding != "row_wise"))  # Gloo needs equal parts.
    expected = train(stock, list(map(expanded, data)))
    assert_close(train(ours, data), expected)
    assert_close(local_copy(state_of(ours)), local_copy(state_of(stock)))


@pytest.mark.parametrize(
    ("sharding", "fused"),
    [
        *[(sharding, None) for sharding in MAIN_SHARDINGS],
        ("column_wise", {"use_one_tbe_per_table": True}),  # They write into one output.
    ],
)
def test_variable_batches(sharding, fused):
    on_both_ranks(check_variable_batches, sharding, fused)


def mean_of_a_bag_on_two_ranks():
    table = torchrec.EmbeddingBagConfig(4, 4, "table", feature_names=["f"], pooling=MEAN)
    model = torch.nn.Sequential(torchrec.EmbeddingBagCollection([table], device=support.META))
    model = shard(model, OUR_SHARDERS[0](), {"table": plans.row_wise()})
    model.load_state_dict({"0.embedding_bags.table.weight": torch.full((4, 4), 2.0)})
    bag = torchrec.KeyedJaggedTensor(["f"], torch.tensor([0, 3]), lengths=torch.tensor([2]))
    return model(bag).values()[0].tolist()


def test_a_row_wise_mean_divides_by_the_whole_bag():
    assert on_both_ranks(mean_of_a_bag_on_two_ranks) == [pytest.approx([2.0] * 4)] * 2


def check_the_pipeline(sharding):
    stock, ours = build(False, sharding), build(True, sharding)
    pipeline, data = TrainPipelineSparseDist(ours, support.optimizer_of(ours), CPU), batches()
    losses = [pipeline.progress(data)[0] for _ in range(support.STEPS)]
    assert pipeline._pipelined_modules
    assert_close(torch.stack(losses), train(stock, batches()))
    assert_close(local_copy(state_of(ours)), local_copy(state_of(stock)))


@pytest.mark.parametrize("sharding", MAIN_SHARDINGS)
def test_the_training_pipeline(sharding):
    on_both_ranks(check_the_pipeline, sharding)


def check_a_schedule():
    models = [build(ours, "column_wise") for ours in (False, True)]
    for model in models:
        for step, rate in enumerate([0.3, 0.01]):
            for group in model.fused_optimizer.param_groups:
                group["lr"] = rate
            train(model, batches(first=step, steps=1))
    assert support.tables_in(models[1])[0].get_learning_rate() == pytest.approx(0.01)
    assert_close(*(local_copy(state_of(model)) for model in models))


def test_the_fused_optimizers_learning_rate_is_followed():
    on_both_ranks(check_a_schedule)


def carry_over(saver, loader, folder):
    checkpoint.save(state_of(saver), checkpoint_id=folder)
    state = state_of(loader)
    checkpoint.load(state, checkpoint_id=folder)
    loader.load_state_dict(state["model"])
    loader.fused_optimizer.load_state_dict(state["optimizer"])


def check_a_checkpoint(folder, ours_saves, sharding, dtensor):
    saver = build(ours_saves, sharding, dtensor=dtensor)
    loader = build(not ours_saves, sharding, dtensor=dtensor, seed=1)
    train(saver, batches())
    carry_over(saver, loader, folder)
    saved = local_copy(state_of(saver))
    torch.testing.assert_close(local_copy(state_of(loader)), saved, rtol=0, atol=0)
    assert_close(train(loader, batches(first=9)), train(saver, batches(first=9)))
    return len(saved["optimizer"]["state"])


@pytest.mark.parametrize("ours_saves", [True, False])
@pytest.mark.parametrize(
    ("sharding", "dtensor"), [*[(one, False) for one in MAIN_SHARDINGS], ("row_wise", True)]
)
def test_a_checkpoint_of_either_loads_in_the_other(tmp_path, ours_saves, sharding, dtensor):
    states = on_both_ranks(check_a_checkpoint, tmp_path, ours_saves, sharding, dtensor)
    assert sum(states) >= len(TABLES) or sharding == "data_parallel"


def check_resuming_adam(folder):
    adam = (torch.optim.Adam, {"lr": 0.01})
    saver, loader = (build(True, "column_wise", adam, seed=seed) for seed in (0, 1))
    train(saver, batches())
    carry_over(saver, loader, folder)
    loader.fused_optimizer.set_optimizer_step(support.STEPS)
    assert torch.equal(train(loader, batches(first=9)), train(saver, batches(first=9)))


def test_adam_resumes_once_it_is_told_the_step(tmp_path):
    on_both_ranks(check_resuming_adam, tmp_path)


def check_resharding():
    models = []
    for ours in (False, True):
        model = build(ours, dict(zip(TABLES, map(plans.table_wise, [0, 1, 0]), strict=True)))
        train(model, batches())
        unsharded = support.dlrm(support.bags())
        support.train_in_backward(unsharded)
        moved = dict(zip(TABLES, map(plans.table_wise, [1, 0, 0]), strict=True))
        changes = support.plan_by_hand(unsharded, model.sharders[0], moved).plan[BAGS]
        del changes["flags"]
        model.reshard({BAGS: (0.0, changes)})
        models.append(model)
    (table,) = support.tables_in(models[1])
    assert support.is_ours(table)
    assert table.table_names == [["goods", "flags"], ["users"]][dist.get_rank()]
    assert_close(*(train(model, batches(first=9)) for model in models))
    assert_close(*(local_copy(state_of(model)) for model in models))


def test_resharding_keeps_our_kernels():
    on_both_ranks(check_resharding)


def check_the_delta_tracker():
    found = []
    for ours in (False, True):
        model = build(ours, "row_wise")
        tracker = model.init_torchrec_delta_tracker(DeltaTrackerConfig(TrackingMode.ID_ONLY))
        train(model, batches())
        found.append((tracker.get_unique_ids(), tracker.get_latest()))
    assert len(found[1][0]) == len(TABLES)
    assert_close(*found)


def test_the_delta_tracker():
    on_both_ranks(check_the_delta_tracker)


def build_with_managed_collisions(ours, pooled, optimizer=SGD):
    torch.manual_seed(0)
    with mock.patch.dict(TABLES, {name: (8, found[1]) for name, found in TABLES.items()}):
        inner = support.bags() if pooled else support.sequences()
    policy = mc_modules.LFU_EvictionPolicy()
    managers = mc_modules.ManagedCollisionCollection(
        {name: mc_modules.MCHManagedCollisionModule(8, CPU, policy, 2, 40) for name in TABLES},
        inner.embedding_bag_configs() if pooled else inner.embedding_configs(),
    )
    sharders = OUR_SHARDERS if ours else STOCK_SHARDERS
    if pooled:
        collection = mc_embedding_modules.ManagedCollisionEmbeddingBagCollection(inner, managers)
        sharder = ManagedCollisionEmbeddingBagCollectionSharder(sharders[0]())
    else:
        collection = mc_embedding_modules.ManagedCollisionEmbeddingCollection(inner, managers)
        sharder = ManagedCollisionEmbeddingCollectionSharder(sharders[1]())
    return shard(Scorer(collection), sharder, dict.fromkeys(TABLES, plans.row_wise()), optimizer)


def check_managed_collisions(pooled):
    results = []
    for ours in (False, True):  # An eviction draws rows, so each trains straight after its seed.
        model = build_with_managed_collisions(ours, pooled)
        results.append((train(model, batches(steps=6)), local_copy(state_of(model))))
    assert_close(*results)


@pytest.mark.parametrize("pooled", [True, False])
def test_managed_collisions(pooled):
    on_both_ranks(check_managed_collisions, pooled)


def check_an_eviction():
    model = build_with_managed_collisions(True, True, support.ROWWISE_ADAGRAD)
    (table,) = support.tables_in(model)
    states = [state for (state,) in table.split_optimizer_states()]
    for state in states:
        state.fill_(5)
    model.module.collection._evict({"flags": torch.tensor([0, 2])})
    assert [state.tolist() for state in states] == [[5] * 4, [5] * 4, [0, 5, 0, 5]]


def test_an_evicted_row_loses_its_optimizer_state():
    on_both_ranks(check_an_eviction)
