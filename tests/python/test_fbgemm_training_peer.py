"""Training against the real FBGEMM, on its CPU. Without it, pass `-m "not fbgemm"`."""

import importlib
import inspect

import pytest
import torch

from fbgemm_training_support import (
    SHAPES,
    VARIED,
    Call,
    assert_close,
    draw_call,
    make_dense,
    make_split,
    rows_and_state,
    step,
)
from rowpool.compat import fbgemm
from support import assert_same

pytestmark = [pytest.mark.fbgemm, pytest.mark.filterwarnings("ignore:.*an autograd kernel was not")]

SPLIT, DENSE = "SplitTableBatchedEmbeddingBagsCodegen", "DenseTableBatchedEmbeddingBagsCodegen"
ROWWISE = "EXACT_ROWWISE_ADAGRAD"
OPTIMIZERS = ["EXACT_SGD", "EXACT_ADAGRAD", ROWWISE]
ONE_DIM = [(rows, 12) for rows, _ in SHAPES]


@pytest.fixture(scope="module")
def real():
    return importlib.import_module("fbgemm_gpu.split_table_batched_embeddings_ops_training")


@pytest.fixture
def pair(real):
    """Our module and FBGEMM's, both made from FBGEMM's enum objects."""
    return lambda *arguments, **options: [
        make_split("cpu", *arguments, library=library, enums=real, **options)
        for library in (fbgemm, real)
    ]


def keep_in_step(ours, theirs, calls, tolerance=1e-4):
    for call in calls:
        other = call.to("cpu")
        assert_close(step(ours, call), step(theirs, other), tolerance)
        if call.weights is not None:
            assert_close(call.weights.grad, other.weights.grad, tolerance)
    assert_close(rows_and_state(ours), rows_and_state(theirs), tolerance)


@pytest.mark.parametrize(
    "path",
    [
        *(f"{SPLIT}.{name}" for name in ["__init__", "forward", "prefetch", "set_learning_rate"]),
        *(f"{SPLIT}.{name}" for name in ["update_hyper_parameters", "set_optimizer_step"]),
        *(f"{DENSE}.{name}" for name in ["__init__", "forward", "init_embedding_weights_uniform"]),
    ],
)
def test_the_arguments_and_defaults_are_fbgemms(real, path):
    def arguments(library):
        kind, method = path.split(".")
        parameters = inspect.signature(getattr(getattr(library, kind), method)).parameters
        return [(name, one.kind, repr(one.default)) for name, one in parameters.items()]

    assert arguments(fbgemm) == arguments(real)


@pytest.mark.parametrize("name", ["OptimType", "ComputeDevice", "WeightDecayMode"])
def test_the_enums_equal_fbgemms(real, name):
    assert dict(getattr(fbgemm, name).__members__) == dict(getattr(real, name).__members__)


def test_the_attributes_that_torchrec_reads_are_fbgemms(real, pair):
    ours, theirs = pair(optimizer=ROWWISE, table_names=["a", "b", "c"], weights_precision="FP16")
    assert ours.weights_precision is real.SparseType.FP16
    for name in [
        "embedding_specs", "weights_physical_offsets", "weights_physical_placements", "table_names",
        "prefetch_pipeline", "optimizer", "pooling_mode", "output_dtype", "total_D", "max_D",
        "feature_table_map", "use_cpu", "current_device", "bounds_check_mode_int",
    ]:  # fmt: skip
        assert getattr(ours, name) == getattr(theirs, name), name
    assert ours.get_learning_rate() == theirs.get_learning_rate()
    assert_same(ours.get_optimizer_state(), theirs.get_optimizer_state())
    shared = set(ours.state_dict()) & set(theirs.state_dict())
    assert_same(*({key: one.state_dict()[key] for key in shared} for one in (ours, theirs)))


def test_a_subclass_passes_for_fbgemms_class(real):
    kind = type("Both", (getattr(fbgemm, SPLIT), getattr(real, SPLIT)), {})
    module = kind([(3, 4, real.EmbeddingLocation.HOST, real.ComputeDevice.CPU)], learning_rate=1)
    module(torch.tensor([1]), torch.tensor([0, 1])).sum().backward()
    assert module.split_embedding_weights()[0][:, 0].tolist() == [0, -1, 0]


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize(
    ("pooling", "weighted"), [("SUM", False), ("SUM", True), ("MEAN", False), ("NONE", False)]
)
def test_many_steps_match(pair, optimizer, pooling, weighted):
    shapes = ONE_DIM if pooling == "NONE" else SHAPES
    modules = pair(shapes, optimizer=optimizer, pooling_mode=pooling)
    keep_in_step(*modules, (draw_call("cpu", weighted=weighted) for _ in range(50)))


@pytest.mark.parametrize(
    "options",
    [
        {"weight_decay_mode": "L2"},
        {"weight_decay_mode": "DECOUPLE"},
        {"gradient_clipping": True, "max_gradient": 0.5},
    ],
)
def test_decay_and_clipping_match(pair, options):
    features = [0, 0, 1, 1, 2, 2]  # FBGEMM's CPU decays only a table with several features.
    calls = (draw_call("cpu", features=features, weighted=True) for _ in range(30))
    keep_in_step(*pair(SHAPES, features, optimizer=ROWWISE, **options), calls)


def test_float16_tables_that_round_to_nearest_match(pair):
    modules = pair(optimizer=ROWWISE, weights_precision="FP16", stochastic_rounding=False)
    keep_in_step(*modules, (draw_call("cpu") for _ in range(20)), 2e-3)


@pytest.mark.parametrize("optimizer", ["EXACT_SGD", ROWWISE])
def test_variable_batch_sizes_and_feature_requires_grad_match(pair, optimizer):
    marks = torch.tensor([1, 0, 1, 1], dtype=torch.int32)
    sizes = [VARIED, None, VARIED[::-1], [[3], [1], [2], [7]]] * 5
    calls = [draw_call("cpu", sizes=one, weighted=True) for one in sizes]
    calls = [call._replace(feature_requires_grad=marks) for call in calls]
    keep_in_step(*pair(optimizer=optimizer), calls)


def test_repairs_match(pair):
    ours, theirs = pair()
    call = draw_call("cpu", weighted=True)
    call.indices[::7] = 1000
    call.offsets[-1] += 3
    keep_in_step(ours, theirs, [call])


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_a_run_moves_from_fbgemm_and_back(real, pair, optimizer):
    ours, theirs = pair(optimizer=optimizer)
    for _ in range(10):
        step(theirs, draw_call("cpu"))
    ours.load_state_dict(theirs.state_dict())
    assert_same(rows_and_state(ours), rows_and_state(theirs))
    keep_in_step(ours, theirs, (draw_call("cpu") for _ in range(20)))
    back = make_split("cpu", library=real, optimizer=optimizer)
    back.load_state_dict(ours.state_dict(), strict=False)
    assert_same(rows_and_state(back), rows_and_state(ours))


def test_fbgemms_state_of_another_optimizer_is_refused(real):
    state = make_split("cpu", library=real, optimizer=ROWWISE).state_dict()
    with pytest.raises(RuntimeError, match=r"momentum1_\* hold 245 values"):
        make_split("cpu", optimizer="EXACT_ADAGRAD").load_state_dict(state)


@pytest.mark.parametrize("pooling", ["SUM", "MEAN"])
def test_the_dense_module_loads_fbgemms_and_trains_with_it(real, pooling):
    ours, theirs = (make_dense("cpu", library=by, pooling_mode=pooling) for by in (fbgemm, real))
    theirs.init_embedding_weights_uniform(-1, 1)
    ours.load_state_dict(theirs.state_dict())
    assert_same(dict(ours.state_dict()), dict(theirs.state_dict()))
    assert ours.weights_physical_offsets == theirs.weights_physical_offsets
    optimizer = torch.optim.Adam([*ours.parameters(), *theirs.parameters()], lr=0.01, eps=1e-3)
    for _ in range(10):
        call = draw_call("cpu")
        optimizer.zero_grad()
        assert_close(step(ours, call), step(theirs, call))
        assert_close(ours.weights.grad, theirs.weights.grad)
        optimizer.step()


@pytest.mark.parametrize(
    ("options", "weight", "gradient", "ours", "theirs"),
    [
        # The output, the row after the step, and the gradient of its per-sample weight.
        ({"pooling_mode": "MEAN"}, 2.0, 3, (2, -2, 6), (2, -5, 12)),
        ({"pooling_mode": "MEAN", "output_dtype": "FP16"}, 2.0, 3, (2, -2, 6), (4, -5, 12)),
        (
            {"optimizer": ROWWISE, "weight_decay_mode": "DECOUPLE"},
            1.0,
            3,
            (2, -0.5, 12),
            (2, 0, 12),
        ),
        ({"optimizer": ROWWISE, "max_norm": 1.0}, 1.0, -1, (2, 0.5, -4), (2, 2, -4)),
        ({"optimizer": ROWWISE}, 1.0, 0, (2, 1, 0), (2, torch.nan, 0)),
    ],
)
def test_where_we_differ_on_purpose(pair, options, weight, gradient, ours, theirs):
    modules = pair([(2, 4)], [0], learning_rate=1.0, eps=0.0, weight_decay=0.5, **options)
    for module, expected in zip(modules, (ours, theirs), strict=True):
        rows = module.split_embedding_weights()[0].fill_(1)
        call = Call(torch.tensor([0, 1]), torch.tensor([0, 2]), torch.full((2,), weight)).to("cpu")
        output = module(*call)
        output.backward(torch.full_like(output, gradient))
        found = (output[0, 0].item(), rows[0, 0].item(), call.weights.grad[0].item())
        assert found == pytest.approx(expected, abs=1e-6, nan_ok=True)


def test_fbgemms_dense_module_ignores_batch_sizes_on_the_cpu(real):
    call = draw_call("cpu", [(9, 4)], [0, 0], sizes=[[1], [3]])
    modules = [make_dense("cpu", [(9, 4)], [0, 0], library=by) for by in (fbgemm, real)]
    assert [module(*call).shape for module in modules] == [(16,), (2, 8)]


def test_fbgemm_updates_once_for_each_call_and_we_once_for_each_backward(pair):
    sums = []
    for module in pair([(1, 4)], [0], optimizer=ROWWISE):
        call = torch.tensor([0]), torch.tensor([0, 1])
        (module(*call) + module(*call)).sum().backward()
        sums.append(module.get_optimizer_state()[0]["sum"].item())
    assert sums == [4, 2]
