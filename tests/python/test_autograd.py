"""The module inside PyTorch's eager machinery."""

import copy

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from rowpool.optim import SGD
from support import (
    Batch,
    assert_same,
    make_batch,
    make_tables,
    peak_bytes,
    snapshot,
    steps_taken,
    train,
)


def test_only_backward_updates_and_only_once(device):
    tables, batch = make_tables(device), make_batch(device)
    before = snapshot(tables)
    output = tables(*batch)
    assert_same(snapshot(tables), before)
    (output.sum() + output.square().sum()).backward()
    assert steps_taken(tables) == 1
    assert not torch.equal(tables.weight(0).cpu(), before["tables.0.weight"])


def test_a_step_copies_no_table(device):
    shapes = [(2**17, 64)]
    tables, batch = make_tables(device, shapes), make_batch(device, shapes)
    rows = tables.weight(0)
    assert peak_bytes(device, rows.clone) >= rows.nbytes  # The measure does see a copy.
    assert peak_bytes(device, lambda: train(tables, batch)) < rows.nbytes / 4
    assert tables.weight(0).data_ptr() == rows.data_ptr()


@pytest.mark.parametrize("changed", Batch._fields)
def test_a_batch_changed_before_backward_is_refused(device, changed):
    tables, batch = make_tables(device), make_batch(device, weighted=True)
    output = tables(*batch)
    getattr(batch, changed).zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        output.sum().backward()
    assert steps_taken(tables) == 0


GRADIENTS = {
    "one value": lambda g: g[0, 0].expand_as(g),
    "one row": lambda g: g[0].expand_as(g),
    "one column": lambda g: g[:, :1].expand_as(g),
    "transposed": lambda g: g.t().contiguous().t(),
    "slice of wider rows": lambda g: torch.cat([g, g], dim=1)[:, 1 : 1 + g.shape[1]],
    "every other column": lambda g: torch.cat([g, g], dim=1)[:, ::2],
}


@pytest.mark.parametrize("batch_size", [1, 6])
@pytest.mark.parametrize("kind", GRADIENTS)
def test_a_gradient_may_have_any_strides(device, kind, batch_size):
    tables, batch = make_tables(device), make_batch(device, batch_size=batch_size)
    twin = copy.deepcopy(tables)
    gradient = GRADIENTS[kind](torch.randn(batch_size, tables.output_dim, device=device))
    train(tables, batch, gradient)
    train(twin, batch, gradient.clone(memory_format=torch.contiguous_format))
    assert_same(snapshot(tables), snapshot(twin))


def test_a_batch_may_have_any_strides(device):
    tables, batch = make_tables(device), make_batch(device, weighted=True)
    twin = copy.deepcopy(tables)
    strided = Batch(*(torch.stack([-part, part], dim=1)[:, 1] for part in batch))
    assert_same(train(tables, strided), train(twin, batch))
    assert_same(snapshot(tables), snapshot(twin))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_lookups_without_gradients(device, mode):
    tables, batch = make_tables(device), make_batch(device, weighted=True)
    expected = tables(*batch).detach()
    with mode():
        output = tables(batch.ids, batch.offsets, batch.weights.requires_grad_())
    assert not output.requires_grad
    assert_same(output, expected)


def test_requires_grad_freezes_and_thaws_the_tables(device):
    tables, batch = make_tables(device), make_batch(device)
    assert not tables.requires_grad_(False)(*batch).requires_grad
    train(tables.requires_grad_(True), batch)
    assert steps_taken(tables) == 1


def test_autocast_keeps_the_output_dtype_and_takes_its_weights(device):
    tables, batch = make_tables(device), make_batch(device, weighted=True)
    twin = copy.deepcopy(tables)
    low = batch.weights.bfloat16()
    with torch.autocast(device, torch.bfloat16):
        output = train(tables, batch._replace(weights=low))
    assert_same(output, train(twin, batch._replace(weights=low.float())))
    assert_same(snapshot(tables), snapshot(twin))


@pytest.mark.parametrize("optimizer", [torch.optim.SGD, torch.optim.AdamW, torch.optim.Adagrad])
def test_a_torch_optimizer_over_all_parameters_leaves_the_tables_alone(device, optimizer):
    tables, batch = make_tables(device), make_batch(device)
    head = torch.nn.Linear(tables.output_dim, 1, device=device)
    model = torch.nn.ModuleList([tables, head])
    dense = optimizer(model.parameters(), lr=0.1, weight_decay=0.1)
    assert sum(parameter.numel() for parameter in tables.parameters()) == 0
    head(tables(*batch)).sum().backward()
    trained, head_before = snapshot(tables), head.weight.clone()
    assert torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0).isfinite()
    dense.step()
    assert_same(snapshot(tables), trained)
    assert not torch.equal(head.weight, head_before)


def test_activation_checkpointing_updates_once(device):
    tables, batch = make_tables(device), make_batch(device)
    twin = copy.deepcopy(tables)
    checkpoint(lambda: tables(*batch).sin(), use_reentrant=False).sum().backward()
    twin(*batch).sin().sum().backward()
    assert_same(snapshot(tables), snapshot(twin))


@pytest.mark.parametrize("wrap", [float, torch.tensor])
def test_backward_uses_the_learning_rate_of_its_own_time(device, wrap):
    tables = make_tables(device, [(4, 2)], optimizer=SGD(lr=100))
    tables.weight(0).zero_()
    output = tables(*Batch(torch.tensor([3]), torch.tensor([0, 1])).to(device))
    tables.set_learning_rate(wrap(0.25))
    output.sum().backward()
    assert tables.learning_rate == 0.25
    assert tables.weight(0).tolist() == [[0, 0], [0, 0], [0, 0], [-0.25, -0.25]]


def test_work_follows_the_current_stream(cuda):
    tables, batch = make_tables(cuda), make_batch(cuda)
    twin = copy.deepcopy(tables)
    late_ids = torch.zeros_like(batch.ids)
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(2):  # The first round loads kernels, which waits for the device.
            late_ids.zero_()
            torch.cuda._sleep(50_000_000)  # Work on another stream would overtake this copy.
            late_ids.copy_(batch.ids)
            output = train(tables, batch._replace(ids=late_ids))
    side.synchronize()
    train(twin, batch)
    assert_same(output, train(twin, batch))
    assert_same(snapshot(tables), snapshot(twin))
