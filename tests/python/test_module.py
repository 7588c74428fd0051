"""Construction, views, copies, moves and checkpoints."""

import copy
import io
import pickle

import pytest
import torch
from torch.distributed.checkpoint.state_dict import get_model_state_dict, set_model_state_dict
from torch.nn.parallel import DistributedDataParallel

from rowpool.nn import EmbeddingTables
from rowpool.optim import SGD
from support import (
    FLOAT_DTYPES,
    SHAPES,
    assert_same,
    make_batch,
    make_tables,
    peak_bytes,
    snapshot,
    steps_taken,
    train,
)


def trained_tables(device, **options):
    tables = make_tables(device, **options)
    train(tables, make_batch(device))
    tables.set_learning_rate(0.0123)
    return tables


def assert_train_alike(tables, twin, device):
    batch = make_batch(device)
    assert_same(train(tables, batch), train(twin, batch))
    assert_same(snapshot(tables), snapshot(twin))


@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
def test_rows_start_standard_normal_with_no_temporary(device, dtype):
    tables = make_tables(device, [(2**14, 64)], dtype=dtype)
    rows = tables.weight(0)
    assert peak_bytes(device, tables.reset_parameters) < rows.nbytes / 4
    assert rows.float().mean().item() == pytest.approx(0, abs=0.02)
    assert rows.float().std().item() == pytest.approx(1, abs=0.02)


def test_torch_generator_decides_the_rows_and_the_seed(device):
    def made_under(seed):
        torch.manual_seed(seed)
        return snapshot(make_tables(device))

    assert_same(made_under(1), made_under(1))
    assert made_under(1)["seed"] != made_under(2)["seed"]
    assert make_tables(device, seed=2**64 - 1).state_dict()["seed"] == -1


@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
def test_tables_are_unpadded_and_aligned_in_one_buffer(device, dtype):
    tables = make_tables(device, dtype=dtype)
    for table, shape in enumerate(SHAPES):
        rows = tables.weight(table)
        assert rows.shape == shape
        assert rows.is_contiguous()
        assert rows.untyped_storage().data_ptr() == tables.weight(0).data_ptr()
        assert (rows.data_ptr() - tables.weight(0).data_ptr()) % 128 == 0


def test_views_are_live_and_writable(device):
    tables = make_tables(device, [(3, 2), (2, 1)])
    rows, sums = tables.weight(-1), tables.optimizer_state(1)["sum"]
    rows.copy_(torch.nn.Parameter(torch.tensor([[5.0], [7.0]])))  # Outside no_grad, too.
    sums.fill_(3)
    output = tables(torch.tensor([1], device=device), torch.tensor([0, 0, 1], device=device))
    assert output.tolist() == [[0, 0, 7]]
    output.sum().backward()
    assert sums.tolist() == [3, 4]
    assert rows.flatten().tolist() == pytest.approx([5, 6.95])
    assert not tables.weight(1).requires_grad
    assert make_tables(device, optimizer=SGD(0.1)).optimizer_state(0) == {}


def test_the_stored_format(device):
    tables = make_tables(device, [(3, 2), (4, 1)], dtype=torch.float16)
    state = torch.nn.ModuleDict({"m": tables}).state_dict()
    assert {key: (value.dtype, value.shape) for key, value in state.items()} == {
        "m.format_version": (torch.int64, ()),
        "m.rule": (torch.int64, ()),
        "m.step": (torch.int64, ()),
        "m.seed": (torch.int64, ()),
        "m.learning_rate": (torch.float32, ()),
        "m.tables.0.weight": (torch.float16, (3, 2)),
        "m.tables.0.optimizer.sum": (torch.float32, (3,)),
        "m.tables.1.weight": (torch.float16, (4, 1)),
        "m.tables.1.optimizer.sum": (torch.float32, (4,)),
    }
    assert (state["m.format_version"], state["m.rule"]) == (1, 2)


def through_torch_save(state):
    file = io.BytesIO()
    torch.save(state, file)
    file.seek(0)
    return torch.load(file, weights_only=True)


def through_safetensors(state):
    safetensors = pytest.importorskip("safetensors.torch")
    return safetensors.load(safetensors.save(state))


@pytest.mark.parametrize("store", [through_torch_save, through_safetensors])
@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
def test_a_checkpoint_resumes_bit_for_bit(device, dtype, store):
    tables, resumed = trained_tables(device, dtype=dtype), make_tables(device, dtype=dtype)
    address = resumed.weight(0).data_ptr()
    state = store(torch.nn.Sequential(tables, torch.nn.Linear(1, 1)).state_dict())
    torch.nn.Sequential(resumed, torch.nn.Linear(1, 1)).load_state_dict(state)
    assert resumed.weight(0).data_ptr() == address
    assert_train_alike(resumed, tables, device)


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("format_version", torch.tensor(2), "format_version is 2; this Rowpool reads 1"),
        ("learning_rate", torch.tensor(-1.0), "learning_rate is -1.0"),
        ("learning_rate", torch.tensor(torch.nan), "learning_rate is nan"),
        ("seed", None, "seed is missing"),
        ("step", 3, "step is of type int"),
        ("step", torch.tensor(3, device="meta"), "step is on the meta device"),
        ("tables.3.weight", torch.zeros(1, 1), "tables.3.weight is unexpected"),
        ("tables.2.optimizer.sum", None, "tables.2.optimizer.sum is missing"),
        ("tables.2.weight", torch.zeros(1, 36), r"tables.2.weight is .*\[1, 36\].*\[300, 36\]"),
        ("tables.2.weight", torch.zeros(300, 36).half(), "tables.2.weight is torch.float16"),
    ],
)
def test_a_mismatched_checkpoint_changes_nothing(device, key, value, message, strict):
    state = snapshot(trained_tables(device)) | {key: value}
    state = {name: entry for name, entry in state.items() if entry is not None}
    tables = make_tables(device)
    before = snapshot(tables)
    with pytest.raises(RuntimeError, match=message):
        tables.load_state_dict(state, strict=strict)
    assert_same(snapshot(tables), before)


def test_a_checkpoint_without_the_tables_reports_their_keys(device):
    tables = make_tables(device)
    assert tables.load_state_dict({}, strict=False).missing_keys == list(tables.state_dict())


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_is_equal_and_apart(device, clone):
    tables = trained_tables(device, dtype=torch.float16)
    twin = clone(tables)
    assert_train_alike(tables, twin, device)
    train(twin, make_batch(device))
    assert (steps_taken(tables), steps_taken(twin)) == (2, 3)


@pytest.mark.parametrize("source", FLOAT_DTYPES)
@pytest.mark.parametrize("target", FLOAT_DTYPES)
def test_a_cast_takes_the_rows_and_the_output_only(device, source, target):
    tables = trained_tables(device, dtype=source)
    state = {k: v.to(target) if k.endswith("weight") else v for k, v in snapshot(tables).items()}
    twin = make_tables(device, dtype=target, output_dtype=target)
    twin.load_state_dict(state)
    assert_same(snapshot(torch.nn.Sequential(tables).to(target)[0]), state)
    assert_train_alike(tables, twin, device)


@pytest.mark.parametrize(
    ("cast", "message"),
    [(lambda m: m.double(), "dtype is torch.float64"), (lambda m: m.type(torch.half), "step")],
)
def test_an_impossible_cast_changes_nothing(device, cast, message):
    tables = trained_tables(device)
    before = snapshot(tables)
    with pytest.raises(TypeError, match=message):
        cast(tables)
    assert_same(snapshot(tables), before)


def test_a_module_moves_between_devices(device):
    tables = trained_tables("cpu", dtype=torch.float16)
    twin = make_tables(device, dtype=torch.float16)
    twin.load_state_dict(tables.state_dict())
    assert_train_alike(tables.to(device), twin, device)
    assert_train_alike(tables.cpu(), twin.cpu(), "cpu")


def test_a_meta_module_gives_shapes_and_then_becomes_real(device):
    with torch.device("meta"):
        tables = make_tables(None, seed=5)
    assert tables(*make_batch("meta")).shape == (6, tables.output_dim)
    tables.to_empty(device=device)
    twin = make_tables(device, seed=5)
    for table in range(len(SHAPES)):
        tables.weight(table).copy_(twin.weight(table))
    assert_train_alike(tables, twin, device)


def test_a_meta_module_loads_only_by_assignment(device):
    tables, twin = make_tables("meta"), trained_tables(device)
    with pytest.raises(RuntimeError, match="meta device: call to_empty"):
        tables.load_state_dict(twin.state_dict())
    tables.load_state_dict(twin.state_dict(), assign=True)
    assert_train_alike(tables, twin, device)


def test_distributed_checkpoint_follows_the_keys(device):
    tables, twin = trained_tables(device, seed=5), make_tables(device)
    state = get_model_state_dict(torch.nn.Sequential(tables))
    set_model_state_dict(torch.nn.Sequential(twin), state)
    assert (twin.format_version, twin.step, twin.seed) == (1, 1, 5)
    assert_train_alike(tables, twin, device)
    assert len(get_model_state_dict(torch.nn.Sequential(make_tables("meta")))) == len(state)


@pytest.mark.parametrize("rate", [-1.0, torch.nan, torch.inf])
def test_a_bad_rate_in_a_cpu_tensor_is_refused(device, rate):
    tables = make_tables(device)
    with pytest.raises(ValueError, match="learning_rate is"):
        tables.set_learning_rate(torch.tensor(rate))
    assert tables.learning_rate == pytest.approx(0.1)


def test_a_cast_before_backward_is_refused(device):
    tables, batch = make_tables(device), make_batch(device)
    kept, lost = tables(*batch), tables(*batch)
    tables.to(device).float()  # Neither changes anything.
    kept.sum().backward()
    tables.half()
    with pytest.raises(RuntimeError, match="cast or moved"):
        lost.sum().backward()
    train(tables, batch)
    assert steps_taken(tables) == 2


@pytest.mark.usefixtures("process_group")
def test_training_is_refused_where_buffers_are_broadcast(device):
    tables, batch = make_tables(device), make_batch(device)
    parallel = DistributedDataParallel(tables, init_sync=False)
    with pytest.raises(RuntimeError, match="inside DistributedDataParallel"):
        parallel(*batch)
    with torch.no_grad():
        assert_same(parallel(*batch), tables(*batch))
    apart = DistributedDataParallel(make_tables(device), init_sync=False, broadcast_buffers=False)
    assert apart(*batch).requires_grad


def test_repr_stays_short_for_many_tables():
    text = repr(EmbeddingTables([(2, 3)] * 1000))
    assert "tables=1000" in text
    assert len(text) < 200
