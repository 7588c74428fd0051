"""What the sharders pass on, what they refuse, and that other models are left alone."""

import copy
import inspect
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

pytest.importorskip("torchrec")

import torch
import torch.distributed as dist
import torchrec
from fbgemm_gpu import split_table_batched_embeddings_ops_training as fbgemm
from fbgemm_gpu.split_embedding_configs import EmbOptimType, SparseType
from fbgemm_gpu.split_table_batched_embeddings_ops_common import BoundsCheckMode, CacheAlgorithm
from torchrec.distributed import ShardingEnv, batched_embedding_kernel, itep_embeddingbag
from torchrec.distributed import sharding_plan as plans
from torchrec.distributed.embedding_types import EmbeddingComputeKernel
from torchrec.distributed.types import ShardingEnv2D
from torchrec.distributed.utils import EmbeddingQuantizationUtils

import rowpool.torchrec
import torchrec_support as support
from rowpool.compat import fbgemm as adapters
from rowpool.torchrec import _support, _tables
from torchrec_ranks import on_both_ranks
from torchrec_support import BAGS, CPU, OUR_SHARDERS, TABLES, batches, build, is_ours, tables_in

pytestmark = pytest.mark.torchrec

SPLIT = "SplitTableBatchedEmbeddingBagsCodegen"
ON_RANK_0 = dict.fromkeys(TABLES, plans.table_wise(rank=0, compute_kernel="fused"))
ROWWISE = {"optimizer": EmbOptimType.EXACT_ROWWISE_ADAGRAD}
ADAM, LARS = {"optimizer": EmbOptimType.ADAM}, {"optimizer": EmbOptimType.LARS_SGD}
L2 = {"weight_decay_mode": fbgemm.WeightDecayMode.L2}
# Each fused parameter's value, and the others that it needs to have an effect.
EFFECTIVE = {
    "optimizer": (EmbOptimType.EXACT_ADAGRAD, {}),
    "learning_rate": (0.5, {}),
    "eps": (0.1, ROWWISE),
    "max_norm": (0.1, ROWWISE),
    "weight_decay": (0.1, ROWWISE | L2),
    "weight_decay_mode": (fbgemm.WeightDecayMode.DECOUPLE, ROWWISE | {"weight_decay": 0.1}),
    "beta1": (0.5, ADAM),
    "beta2": (0.5, ADAM),
    "momentum": (0.5, LARS),
    "eta": (0.5, LARS),
    "gradient_clipping": (True, {"max_gradient": 0.01}),
    "max_gradient": (0.01, {"gradient_clipping": True}),
    "output_dtype": (SparseType.BF16, {}),
}
WITHOUT_EFFECT_HERE = {
    "bounds_check_mode": BoundsCheckMode.FATAL,
    "cache_algorithm": CacheAlgorithm.LRU,
    "cache_load_factor": 0.5,
    "cache_precision": SparseType.FP32,
    "cache_reserved_memory": 1.0,
    "cache_sets": 4,
    "emainplace_mode": fbgemm.EmainplaceModeDefinition(),
    "embedding_table_index_type": torch.int32,
    "embedding_table_offset_type": torch.int32,
    "enforce_hbm": True,
    "ensemble_mode": fbgemm.EnsembleModeDefinition(),
    "global_weight_decay": fbgemm.GlobalWeightDecayDefinition(),
    "multipass_prefetch_config": fbgemm.MultiPassPrefetchConfig(2),
    "prefetch_pipeline": True,
    "stochastic_rounding": False,
    "use_experimental_tbe": True,
    "uvm_host_mapped": True,
}
REFUSED = [
    ("counter_based_regularization", fbgemm.CounterBasedRegularizationDefinition()),
    ("cowclip_regularization", fbgemm.CowClipDefinition()),
    ("enable_raw_embedding_streaming", True),
    ("extra_optimizer_config", fbgemm.UserEnabledConfigDefinition(True)),
    ("gather_uvm_cache_stats", True),
    ("optimizer", EmbOptimType.NONE),
    ("optimizer", EmbOptimType.ENSEMBLE_ROWWISE_ADAGRAD),
    ("optimizer_state_dtypes", {"momentum1": SparseType.BF16}),
    ("output_dtype", SparseType.INT8),
    ("record_cache_metrics", fbgemm.RecordCacheMetrics(True, True)),
    ("stats_reporter_config", "a config"),
    ("tbe_input_multiplexer_config", "a config"),
    ("uvm_non_rowwise_momentum", True),
    ("weight_decay_mode", fbgemm.WeightDecayMode.COUNTER),
]
SET_BY_TORCHREC = {
    "device", "embedding_shard_info", "embedding_specs", "feature_table_map", "pooling_mode",
    "res_params", "table_names", "weights_precision",
}  # fmt: skip


@pytest.fixture
def one_rank(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "1")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


def sharded_bags(sharder=None, shardings=ON_RANK_0, optimizer=None, **options):
    torch.manual_seed(0)
    model = torch.nn.Sequential(support.bags(**options))
    return support.shard(model, sharder or OUR_SHARDERS[0](), shardings, optimizer)


def trained_rows(fused, optimizer=None, **options):
    """After two steps, which a bare adapter with these parameters must match."""
    model = sharded_bags(OUR_SHARDERS[0](fused), optimizer=optimizer, **options)
    (table,) = tables_in(model)
    bare = adapters.SplitTableBatchedEmbeddingBagsCodegen(
        table.embedding_specs,
        table.feature_table_map,
        weights_precision=table.weights_precision,
        **fused | ({"optimizer": optimizer[2], "learning_rate": 0.1} if optimizer else {}),
    )
    bare.weights_host.copy_(table.weights_host)
    for batch in batches(steps=2):
        features = batch.sparse_features
        model(features).values().sin().sum().backward()
        bare(features.values(), features.offsets().long()).sin().sum().backward()
    assert torch.equal(table.weights_host, bare.weights_host)
    return table.weights_host


def test_importing_rowpool_does_not_import_torchrec():
    code = "import sys, rowpool; sys.exit('torchrec' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_every_fused_parameter_is_tested_or_refused():
    known = {*EFFECTIVE, *WITHOUT_EFFECT_HERE, *dict(REFUSED), *SET_BY_TORCHREC}
    assert set(inspect.signature(getattr(fbgemm, SPLIT)).parameters) == known


@pytest.mark.usefixtures("one_rank")
@pytest.mark.parametrize("name", EFFECTIVE)
def test_a_fused_parameter_reaches_the_table(name):
    value, others = EFFECTIVE[name]
    assert not torch.equal(trained_rows(others | {name: value}), trained_rows(others))


@pytest.mark.usefixtures("one_rank")
@pytest.mark.parametrize("name", WITHOUT_EFFECT_HERE)
def test_a_fused_parameter_that_leaves_float32_rows_alone(name):
    assert torch.equal(trained_rows({name: WITHOUT_EFFECT_HERE[name]}), trained_rows({}))


@pytest.mark.usefixtures("one_rank")
@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("SGD", "EXACT_SGD"),
        ("Adagrad", "EXACT_ADAGRAD"),
        ("RowWiseAdagrad", "EXACT_ROWWISE_ADAGRAD"),
        ("Adam", "ADAM"),
        ("PartialRowWiseAdam", "PARTIAL_ROWWISE_ADAM"),
        ("LAMB", "LAMB"),
        ("PartialRowWiseLAMB", "PARTIAL_ROWWISE_LAMB"),
        ("LarsSGD", "LARS_SGD"),
    ],
)
def test_every_optimizer_in_backward(name, kind):
    optimizer = (getattr(torchrec.optim, name), {"lr": 0.1}, EmbOptimType[kind])
    assert not torch.equal(trained_rows({}, optimizer), trained_rows({}))


@pytest.mark.usefixtures("one_rank")
@pytest.mark.parametrize(("name", "dtype"), [("FP16", torch.float16), ("BF16", torch.bfloat16)])
def test_16_bit_tables(name, dtype):
    rows = trained_rows({"stochastic_rounding": False}, data_type=torchrec.DataType[name])
    assert rows.dtype == dtype


def rounding_seeds():
    return [
        tables_in(build(True, "row_wise", seed=seed))[0].tables.seed.item() for seed in (0, 0, 1)
    ]


def test_the_rounding_seed_follows_the_generator_and_the_rank():
    first_rank, second_rank = on_both_ranks(rounding_seeds)
    assert first_rank[0] == first_rank[1] != first_rank[2]
    assert not set(first_rank) & set(second_rank)


def check_refusals():
    """Only rank 0 would hold a table, but both must raise, or one would wait for ever."""
    for name, value in REFUSED:
        with pytest.raises(NotImplementedError, match=name):
            sharded_bags(OUR_SHARDERS[0]({name: value}))
    with pytest.raises(TypeError, match=r"(?s)'learning_rte'.*table 'users'"):
        sharded_bags(OUR_SHARDERS[0]({"learning_rte": 0.1}))
    sharder = OUR_SHARDERS[1]({"uvm_non_rowwise_momentum": True})
    with pytest.raises(NotImplementedError, match="uvm_non_rowwise_momentum"):
        support.shard(support.Scorer(support.sequences()), sharder, ON_RANK_0)
    for kernel in {one.value for one in EmbeddingComputeKernel} - set(_support.TRAINING_KERNELS):
        with pytest.raises(
            NotImplementedError, match=f"compute_kernel of table 'users' is '{kernel}'"
        ):
            sharded_bags(shardings=dict.fromkeys(TABLES, plans.table_wise(0, None, kernel)))
    for option in ("use_virtual_table", "enable_embedding_update", "stash_weights"):
        with pytest.raises(NotImplementedError, match=option):
            sharded_bags(**{option: True})
    with pytest.raises(NotImplementedError, match=r"weights_precision is .*INT8"):
        sharded_bags(data_type=torchrec.DataType.INT8)


def test_every_rank_refuses_by_name():
    on_both_ranks(check_refusals)


def test_the_planner_is_offered_only_kernels_that_are_served():
    for sharder in OUR_SHARDERS:
        assert sharder().compute_kernels("row_wise", "cuda") == list(_support.TRAINING_KERNELS[1:])
        assert sharder().compute_kernels("data_parallel", "cuda") == ["dense"]


@pytest.mark.parametrize("make", [*OUR_SHARDERS, rowpool.torchrec.quantized_kernels])
def test_other_versions_are_refused(monkeypatch, make):
    monkeypatch.setattr(torchrec, "__version__", "1.6.0+cu130")
    make()
    monkeypatch.setattr(torchrec, "__version__", "1.7.0")
    with pytest.raises(NotImplementedError, match=r"TorchRec's version is '1\.7\.0'"):
        make()


@pytest.mark.usefixtures("one_rank")
def test_2d_parallelism_is_refused():
    group, mesh = dist.group.WORLD, dist.init_device_mesh("cpu", (1, 1))
    env = ShardingEnv2D(sharding_pg=group, replica_pg=group, global_pg=group, device_mesh=mesh)
    with pytest.raises(NotImplementedError, match="DMPCollection"):
        support.shard(support.Scorer(support.bags()), OUR_SHARDERS[0](), ON_RANK_0, env=env)


@pytest.mark.usefixtures("one_rank")
def test_in_training_pruning_is_refused():
    module = mock.Mock(_embedding_bag_collection=support.bags())
    sharder = itep_embeddingbag.ITEPEmbeddingBagCollectionSharder(OUR_SHARDERS[0]())
    with pytest.raises(NotImplementedError, match="ShardedITEPEmbeddingBagCollection"):
        sharder.shard(module, {}, ShardingEnv.from_process_group(dist.group.WORLD), CPU)


@pytest.mark.usefixtures("one_rank")
def test_a_refused_resharding_loses_nothing():
    model = build(True, ON_RANK_0)
    before = tables_in(model)
    change = copy.deepcopy(model.plan.plan[BAGS]["users"])
    change.compute_kernel = "key_value"
    with pytest.raises(NotImplementedError, match="key_value"):
        model.reshard({BAGS: (0.0, {"users": change})})
    assert tables_in(model) == before


@pytest.mark.usefixtures("one_rank")
def test_recasting_the_rows_is_refused_and_loses_nothing():
    model = sharded_bags()
    (table,) = tables_in(model)
    rows = table.weights_host.clone()
    with pytest.raises(NotImplementedError, match="EmbeddingQuantizationUtils"):
        EmbeddingQuantizationUtils().quantize_embedding_modules(model, torchrec.DataType.FP16)
    with pytest.raises(RuntimeError, match="not resizable"):  # What it would do first on a GPU.
        _tables._unresizable(table.weights_host).untyped_storage().resize_(0)
    assert torch.equal(table.weights_host, rows)


@pytest.mark.usefixtures("one_rank")
def test_tables_pass_torchrecs_tests_of_type_but_have_none_of_fbgemms_methods():
    (table,) = tables_in(sharded_bags())
    assert isinstance(table, getattr(fbgemm, SPLIT))
    with pytest.raises(NotImplementedError, match="get_all_states"):
        table.get_all_states()


@pytest.mark.usefixtures("one_rank")
def test_the_sharders_own_options_are_passed_on():
    order = ["row_wise", "table_wise"]
    sharder = OUR_SHARDERS[0](sharded_module_order_overwrite=order)
    model = sharded_bags(sharder, ON_RANK_0 | {"flags": plans.row_wise()})
    assert model.module[0]._sharding_types == order


@pytest.mark.usefixtures("one_rank")
def test_sharding_onto_the_meta_device():
    model, sharder = torch.nn.Sequential(support.bags()), OUR_SHARDERS[0]()
    plan = support.plan_by_hand(model, sharder, ON_RANK_0).plan["0"]
    env = ShardingEnv.from_process_group(dist.group.WORLD)
    (table,) = tables_in(sharder.shard(model[0], plan, env, support.META))
    assert is_ours(table)
    assert table.split_embedding_weights()[0].is_meta


@pytest.mark.usefixtures("one_rank")
def test_state_dicts_and_prefetch_reach_the_table():
    cached = dict.fromkeys(TABLES, plans.table_wise(0, None, "fused_uvm_caching"))
    model = sharded_bags(OUR_SHARDERS[0]({"prefetch_pipeline": True}), cached)
    (table,), module = tables_in(model), model.module[0]
    with mock.patch.object(table.tables, "flush") as flush:
        model.load_state_dict(model.state_dict())
    assert flush.call_args_list == [mock.call(), mock.call(evict=True)]
    features = next(batches()).sparse_features
    with (
        mock.patch.object(type(table.tables), "cache_bytes", 1),  # The CPU has no cache.
        mock.patch.object(table.tables, "prefetch") as prefetch,
    ):
        module.prefetch(module.input_dist(module.create_context(), features).wait().wait())
    prefetch.assert_called_once()
    assert torch.equal(prefetch.call_args.args[0], features.values())


@pytest.mark.usefixtures("one_rank")
def test_a_stock_model_built_meanwhile_on_another_thread_is_unaffected():
    built, original = {}, _tables.SplitTableBatchedEmbeddingBagsCodegen.__init__

    def pause_to_build_another(*arguments, **keywords):
        if "embedding_specs" in keywords:  # TorchRec's own call, with the substitution applied.
            with ThreadPoolExecutor(1) as other:
                built["stock"] = other.submit(build, False, ON_RANK_0).result()
                built["losses"] = other.submit(train_variably, built["stock"]).result()
        original(*arguments, **keywords)

    def train_variably(model):  # It needs TorchRec's isinstance to hold.
        return support.train(model, batches(variable=True))

    with mock.patch.object(getattr(_tables, SPLIT), "__init__", pause_to_build_another):
        ours = build(True, ON_RANK_0)
    assert [type(table) for table in tables_in(built["stock"])] == [getattr(fbgemm, SPLIT)]
    assert [is_ours(table) for table in tables_in(ours)] == [True]
    assert torch.equal(built["losses"], train_variably(build(False, ON_RANK_0)))
    assert getattr(batched_embedding_kernel, SPLIT) is getattr(fbgemm, SPLIT)


def test_quantized_kernels_on_threads_that_overlap():
    collection, inside, leave = support.bags(device=CPU), threading.Event(), threading.Event()
    original = torchrec.quant.embedding_modules.IntNBitTableBatchedEmbeddingBagsCodegen

    def builds_ours():
        return is_ours(tables_in(support.quantized(collection))[0])

    def stay_inside():
        with rowpool.torchrec.quantized_kernels():
            inside.set()
            leave.wait(60)
            return builds_ours()

    with ThreadPoolExecutor(1) as other:
        with pytest.raises(KeyError), rowpool.torchrec.quantized_kernels():  # noqa: PT012
            later = other.submit(stay_inside)
            inside.wait(60)
            raise KeyError
        meanwhile = builds_ours()
        leave.set()
        assert (meanwhile, later.result(), builds_ours()) == (False, True, False)
    assert torchrec.quant.embedding_modules.IntNBitTableBatchedEmbeddingBagsCodegen is original
