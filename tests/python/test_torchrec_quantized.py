"""TorchRec's quantized modules give the same results on Rowpool's kernels as on FBGEMM's."""

import copy
import io
import itertools

import pytest

pytest.importorskip("torchrec")

import torch
import torchrec
from torchrec.distributed import fused_params, global_settings, infer_utils
from torchrec.distributed.planner import ParameterConstraints
from torchrec.distributed.quant_embedding import QuantEmbeddingCollectionSharder
from torchrec.distributed.quant_embeddingbag import QuantEmbeddingBagCollectionSharder
from torchrec.fx import Tracer
from torchrec.inference import modules as inference
from torchrec.modules.feature_processor_ import PositionWeightedModuleCollection
from torchrec.modules.fp_embedding_modules import FeatureProcessedEmbeddingBagCollection
from torchrec.quant import embedding_modules as quant

import torchrec_support as support
from rowpool.torchrec import quantized_kernels
from torchrec_support import CPU, TABLES, assert_close, looked_up, quantized

pytestmark = pytest.mark.torchrec

DTYPES = [torch.qint8, torch.quint4x2, torch.quint2x4, torch.float16]
COLLECTIONS = {
    "sum": lambda: support.bags(device=CPU),
    "mean": lambda: support.bags(device=CPU, pooling=torchrec.PoolingType.MEAN),
    "weighted": lambda: support.bags(weighted=True, device=CPU),
    "sequences": lambda: support.sequences(CPU),
    "positions": lambda: FeatureProcessedEmbeddingBagCollection(
        support.bags(weighted=True, device=CPU),
        PositionWeightedModuleCollection(dict.fromkeys(support.FEATURE_ROWS, 4)),
    ),
}


@pytest.fixture(autouse=True)
def shards_follow_the_device(monkeypatch):
    """Or TorchRec would put them on GPUs."""
    monkeypatch.setattr(global_settings, "PROPOGATE_DEVICE", True)


def features(kind="sum"):
    return next(support.batches(weighted=kind == "weighted")).sparse_features


def sharded(model, sharding, device="cpu", **options):
    rule = ParameterConstraints(sharding_types=[sharding], min_partition=8)
    constraints = dict.fromkeys(TABLES, rule)
    return inference.shard_quant_model(model, 2, "cpu", device, constraints=constraints, **options)[
        0
    ]


def stock_and_ours(make):
    stock = make()
    with quantized_kernels():
        ours = make()
    assert {support.is_ours(table) for table in support.tables_in(ours)} == {True}
    assert {support.is_ours(table) for table in support.tables_in(stock)} == {False}
    return stock, ours


def weights_of(model):
    """The other keys describe how the tables are grouped, which sharding changes."""
    return {key: one for key, one in model.state_dict().items() if ".tbes." not in key}


def bytes_of(model):
    return {key: getattr(one, "elem", one) for key, one in weights_of(model).items()}


def check_like_stock(make, kind="sum"):
    stock, ours = stock_and_ours(make)
    with torch.no_grad():
        assert_close(looked_up(ours(features(kind))), looked_up(stock(features(kind))))
    return stock, ours


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", ["sum", "mean", "weighted", "sequences"])
def test_unsharded_modules(kind, dtype):
    collection = COLLECTIONS[kind]()
    stock, ours = check_like_stock(lambda: quantized(collection, dtype), kind)
    assert ours.state_dict().keys() == stock.state_dict().keys()
    torch.testing.assert_close(bytes_of(ours), bytes_of(stock), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.qint8, torch.quint4x2])
@pytest.mark.parametrize(
    ("kind", "sharding"),
    [
        *itertools.product(["sum", "weighted"], ["table_wise", "column_wise", "row_wise"]),
        *itertools.product(["sequences"], ["table_wise", "row_wise"]),  # All that a CPU is offered.
    ],
)
def test_sharded_modules(kind, sharding, dtype):
    check_sharded(kind, sharding, dtype)


def check_sharded(kind, sharding, dtype=torch.qint8, **options):
    collection = COLLECTIONS[kind]()
    kinds = [torchrec.EmbeddingBagCollection, torchrec.EmbeddingCollection]
    quant.quant_prep_enable_quant_state_dict_split_scale_bias_for_types(collection, kinds)

    def make():
        model = quantized(collection, dtype)
        state = weights_of(model)
        model = sharded(model, sharding, **options)
        model.load_state_dict(state, strict=False)
        return model

    _, ours = check_like_stock(make, kind)
    expected = quantized(collection, dtype)(features(kind))
    assert_close(looked_up(ours(features(kind))), looked_up(expected))
    return ours


def test_feature_processors():
    collection = COLLECTIONS["positions"]()
    check_like_stock(lambda: quantized(collection))
    check_sharded("positions", "table_wise")


@pytest.mark.parametrize("registered", [False, True])
def test_tables_that_take_lengths(registered):
    options = {
        fused_params.FUSED_PARAM_LENGTHS_TO_OFFSETS_LOOKUP: True,
        fused_params.FUSED_PARAM_REGISTER_TBE_BOOL: registered,
    }
    model = check_sharded("sum", "row_wise", sharders=[QuantEmbeddingBagCollectionSharder(options)])
    tables = infer_utils.get_tbes_from_sharded_module(model[0][0])
    assert {type(table).__name__[-10:] for table in tables} == {"WithLength"}


def test_sharding_onto_the_meta_device():
    collection = COLLECTIONS["sum"]()
    models = stock_and_ours(lambda: sharded(quantized(collection), "table_wise", "meta"))
    stock, ours = (infer_utils.get_tbe_specs_from_sharded_module(one[0][0]) for one in models)
    assert ours == stock


@pytest.mark.parametrize("shards", [False, True])
def test_our_kernels_run_and_fbgemms_do_not(shards):
    finish = (lambda model: sharded(model, "table_wise")) if shards else (lambda model: model)
    stock, ours = stock_and_ours(lambda: finish(quantized(COLLECTIONS["sum"]())))
    assert list(map(bool, support.table_operators(lambda: ours(features())))) == [True, False]
    assert list(map(bool, support.table_operators(lambda: stock(features())))) == [False, True]


@pytest.mark.parametrize("ours_saves", [False, True])
def test_weights_carry_over(ours_saves):
    def carry_by_state(saver, loader):
        loader.load_state_dict(saver.state_dict())

    def carry_by_table(saver, loader):
        inference.assign_weights_to_tbe(loader, inference.get_table_to_weights_from_tbe(saver))

    for carry in (carry_by_state, carry_by_table):
        models = stock_and_ours(lambda: quantized(COLLECTIONS["sum"]()))
        assert not torch.equal(*(looked_up(model(features())) for model in models))
        carry(*(reversed(models) if ours_saves else models))
        assert_close(*(looked_up(model(features())) for model in models))


class Served(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, ids: torch.Tensor, lengths: torch.Tensor):
        keys = list(support.FEATURE_ROWS)
        return self.model(torchrec.KeyedJaggedTensor(keys, ids, lengths=lengths)).values()


@pytest.mark.parametrize("shards", [False, True])
def test_a_model_is_traced_scripted_and_saved(shards):
    with quantized_kernels():
        model = quantized(COLLECTIONS["sum"]())
        if shards:
            weights = inference.get_table_to_weights_from_tbe(model)
            model = sharded(model, "table_wise")
            inference.assign_weights_to_tbe(model, weights)
    model, inputs = Served(model), (features().values(), features().lengths())
    expected = model(*inputs)
    graph = Tracer(leaf_modules=["IntNBitTableBatchedEmbeddingBagsCodegen"]).trace(model)
    assert any(node.op == "call_module" and ".tbes." in node.target for node in graph.nodes)
    file = io.BytesIO()
    torch.jit.save(torch.jit.script(torch.fx.GraphModule(model, graph)), file)
    file.seek(0)
    assert expected.any()
    assert torch.equal(torch.jit.load(file)(*inputs), expected)


def test_a_copy_keeps_our_kernels():
    with quantized_kernels():
        model = quantized(COLLECTIONS["sum"]())
    other = copy.deepcopy(model)
    assert all(map(support.is_ours, support.tables_in(other)))
    assert torch.equal(other(features()).values(), model(features()).values())


def test_virtual_tables_are_refused():
    tables = support.table_configs(use_virtual_table=True)
    with quantized_kernels(), pytest.raises(NotImplementedError, match="use_virtual_table"):
        quant.EmbeddingBagCollection(tables, False, CPU)


def test_managed_collisions_are_refused():
    tables = support.table_configs(torchrec.EmbeddingConfig)
    refusal = pytest.raises(NotImplementedError, match="QuantManagedCollisionEmbeddingCollection")
    with quantized_kernels(), refusal:
        quant.QuantManagedCollisionEmbeddingCollection(tables, CPU)


def test_a_refused_fused_parameter_is_named():
    sharder = QuantEmbeddingCollectionSharder({"reverse_qparam": True})
    with quantized_kernels(), pytest.raises(NotImplementedError, match="reverse_qparam"):
        sharded(quantized(COLLECTIONS["sequences"]()), "table_wise", sharders=[sharder])
