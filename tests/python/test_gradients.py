"""Tables with no optimizer, and the gradient of per-sample weights."""

import copy

import pytest
import torch
from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook
from torch.distributed.checkpoint.state_dict import get_model_state_dict, set_model_state_dict
from torch.nn.parallel import DistributedDataParallel

from rowpool.optim import SGD
from support import Reference, assert_near, assert_same, make_batch, make_tables, snapshot, train

ONE_DIM = [(20, 6), (3, 6), (40, 6)]


def flat(parts):
    return torch.cat([part.flatten() for part in parts])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("pooling", ["sum", "mean", "none"])
@pytest.mark.parametrize("sparse", [False, True])
def test_the_gradient_follows_the_reference(device, sparse, pooling, dtype):
    shapes = ONE_DIM if sparse else [(20, 6), (3, 1), (40, 35)]
    options = {"pooling": pooling, "dtype": dtype, "frozen": [1], "max_gradient": 0.5}
    tables = make_tables(device, shapes, optimizer=None, sparse=sparse, **options)
    batch = make_batch(device, shapes, weighted=pooling != "none", pruned=True, capacity=80)
    before, reference = snapshot(tables), Reference(tables, range(3), pooling, None)
    output = train(tables, batch)
    assert_near(output, reference.forward(batch))
    expected = reference.gradients(batch, output.cos().clamp(-0.5, 0.5))
    expected[1].zero_()
    (storage,) = tables.parameters()
    assert storage is tables.storage
    assert storage.grad.is_sparse == sparse
    assert_near(storage.grad.to_dense().flatten(), flat(expected))
    assert_same(snapshot(tables), before)


@pytest.mark.parametrize("sparse", [False, True])
def test_torch_optim_trains_the_parameter(device, sparse):
    tables = make_tables(device, ONE_DIM, optimizer=None, sparse=sparse)
    reference = Reference(tables, range(3), "sum", None)
    reference.optimizer, optimizer = SGD(0.1), torch.optim.SGD(tables.parameters(), 0.1)
    for longest in (4, 0, 9):
        batches = [make_batch(device, ONE_DIM, longest=longest) for _ in range(2)]
        optimizer.zero_grad()
        with tables.accumulate():
            calls = [(batch, train(tables, batch).cos()) for batch in batches]
        optimizer.step()
        reference.update(*calls[0], calls[1])
    assert_near(tables.storage.detach().flatten(), flat(reference.rows))


@pytest.mark.parametrize("sparse", [False, True])
def test_the_parameter_is_saved_cast_and_loaded_by_table(device, sparse):
    tables = make_tables(device, ONE_DIM, optimizer=None, sparse=sparse).half()
    twin = make_tables("meta", ONE_DIM, optimizer=None).half()
    assert list(tables.state_dict()) == ["format_version", "rule"] + [
        f"tables.{table}.weight" for table in range(3)
    ]
    twin.load_state_dict(tables.state_dict(), assign=True)
    batch = make_batch(device, ONE_DIM)
    assert_same(train(copy.deepcopy(tables), batch), train(twin, batch))
    assert twin.storage.grad.dtype == torch.float16
    with pytest.raises(RuntimeError, match="optimizer=None, EmbeddingTables has no learning_rate"):
        tables.set_learning_rate(0.1)


@pytest.mark.usefixtures("process_group")
@pytest.mark.parametrize("find_unused", [False, True])
@pytest.mark.parametrize("optimizer", [None, SGD(0.1)])
def test_steps_inside_distributed_data_parallel(device, optimizer, find_unused):
    tables, batch = make_tables(device, optimizer=optimizer), make_batch(device)
    twin = copy.deepcopy(tables)
    parallel = DistributedDataParallel(
        tables,
        init_sync=False,
        broadcast_buffers=optimizer is None,
        find_unused_parameters=find_unused,
    )
    parallel.register_comm_hook(None, noop_hook)  # The fake group cannot reduce.
    for _ in range(3):
        assert_same(train(parallel, batch), train(twin, batch))
    assert_same(tables.storage.grad, twin.storage.grad)
    assert_same(snapshot(tables), snapshot(twin))


@pytest.mark.usefixtures("process_group")
def test_frozen_tables_run_inside_distributed_data_parallel(device):
    tables, batch = make_tables(device, frozen=range(3)), make_batch(device)
    parallel = DistributedDataParallel(tables, init_sync=False)
    parallel.register_comm_hook(None, noop_hook)
    assert_same(train(parallel, batch), train(parallel, batch))
    tables.freeze(1, False)
    with pytest.raises(RuntimeError, match="overwrite every rank's rows"):
        parallel(*batch)


def test_data_parallel_cannot_copy_tables_that_update_themselves(device):
    with pytest.raises(RuntimeError, match="cannot run inside DataParallel"):
        make_tables(device)._replicate_for_data_parallel()  # DataParallel itself needs two GPUs.


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16])
@pytest.mark.parametrize("pooling", ["sum", "mean"])
@pytest.mark.parametrize(("optimizer", "trains"), [(SGD(5), True), (SGD(5), False), (None, True)])
def test_the_weights_gradient_reads_the_old_rows(device, optimizer, trains, pooling, dtype):
    tables = make_tables(device, optimizer=optimizer, pooling=pooling, frozen=[0])
    twin, reference = copy.deepcopy(tables), Reference(tables, range(3), pooling, optimizer)
    batch = make_batch(device, weighted=True, pruned=True, capacity=80)
    weights = batch.weights.to(dtype).requires_grad_()
    exact = weights.detach().to("cpu", torch.float64).requires_grad_()
    output = train(tables.requires_grad_(trains), batch._replace(weights=weights))
    reference.forward(batch._replace(weights=exact)).backward(output.cos().cpu().double())
    assert_near(weights.grad, exact.grad)
    if trains:
        train(twin, batch._replace(weights=weights.detach()))
    assert_same(snapshot(tables), snapshot(twin))


def test_double_backward_is_refused(device):
    tables = make_tables(device, optimizer=None)
    loss = tables(*make_batch(device)).square().sum()
    (gradient,) = torch.autograd.grad(loss, tables.storage, create_graph=True)
    with pytest.raises(NotImplementedError, match="no double backward for EmbeddingTables"):
        gradient.sum().backward()


def test_rows_changed_before_the_weights_gradient_are_refused(device):
    tables, batch = make_tables(device, optimizer=None), make_batch(device, weighted=True)
    output = tables(*batch[:2], batch.weights.requires_grad_())
    tables.weight(0).zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        output.sum().backward()


def test_distributed_checkpoint_follows_the_keys(device):
    tables, twin = (make_tables(device, optimizer=None) for _ in range(2))
    state = get_model_state_dict(torch.nn.Sequential(tables))
    set_model_state_dict(torch.nn.Sequential(twin), state)
    assert_same(twin.storage, tables.storage)
    assert not hasattr(tables, "step")


@pytest.mark.compile
@pytest.mark.parametrize("strict", [False, True])
def test_the_parameter_is_exported(device, strict):
    tables, batch = make_tables(device, optimizer=None), make_batch(device)
    program = torch.export.export(tables, batch[:2], strict=strict).module()
    assert_same(program(*batch[:2]), tables(*batch))
