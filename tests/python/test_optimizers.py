"""The rules, their settings, their schedules and their checkpoints."""

import copy
import dataclasses
import warnings

import pytest
import torch
from torch.optim import lr_scheduler

from rowpool import optim
from support import (
    SHAPES,
    Batch,
    Reference,
    assert_near,
    assert_same,
    every_rule,
    make_batch,
    make_tables,
    snapshot,
    train,
)

FEATURES = [0, 1, 2, 1]


@every_rule
@pytest.mark.parametrize("pooling", ["sum", "mean", "none"])
def test_many_steps_follow_the_reference(device, optimizer, pooling):
    tables = make_tables(device, feature_tables=FEATURES, pooling=pooling, optimizer=optimizer)
    reference = Reference(tables, FEATURES, pooling, optimizer)
    shapes = [SHAPES[table] for table in FEATURES]
    for _ in range(30):
        batch = make_batch(device, shapes, weighted=pooling != "none", pruned=True, capacity=100)
        output = tables(*batch)
        assert_near(output.detach(), reference.forward(batch))
        output.backward(gradient := torch.randn_like(output))
        reference.update(batch, gradient)
    reference.check(tables)


@pytest.mark.parametrize(
    ("optimizer", "peer", "settings"),
    [
        (optim.SGD, torch.optim.SGD, {}),
        (optim.Adagrad, torch.optim.Adagrad, {"eps": 1e-3}),
        (optim.Adam, torch.optim.AdamW, {"betas": (0.8, 0.9), "eps": 1e-3, "weight_decay": 0.1}),
    ],
)
def test_rules_and_schedules_agree_with_torch_optim(device, optimizer, peer, settings):
    tables = make_tables(device, [(9, 5)], pooling="none", optimizer=optimizer(0.1, **settings))
    rows = tables.weight(0).to("cpu", torch.float64).requires_grad_()
    theirs = peer([rows], 0.1, **settings)
    schedules = [lr_scheduler.CosineAnnealingLR(o, 40) for o in (theirs, tables.as_optimizer())]
    for _ in range(40):
        ids, gradient = torch.cat([torch.randperm(9), torch.randint(9, (3,))]), torch.randn(12, 5)
        train(tables, Batch(ids, torch.tensor([0, 12])).to(device), gradient.to(device))
        theirs.zero_grad()
        rows[ids].backward(gradient.double())
        theirs.step()
        for schedule in schedules:
            schedule.step()
    assert_near(tables.weight(0), rows.detach())
    for name, state in tables.optimizer_state(0).items():
        assert_near(state, theirs.state[rows][name])


@pytest.mark.parametrize(
    "make",
    [
        lambda o: lr_scheduler.StepLR(o, 2),
        lambda o: lr_scheduler.LambdaLR(o, lambda step: 1 / (step + 1)),
        lambda o: lr_scheduler.OneCycleLR(o, 0.5, total_steps=9, cycle_momentum=False),
        lambda o: lr_scheduler.SequentialLR(
            o, [lr_scheduler.LinearLR(o), lr_scheduler.ExponentialLR(o, 0.9)], [3]
        ),
    ],
)
def test_schedulers_set_the_rate_without_a_warning(device, make):
    tables, plain = make_tables(device), torch.optim.SGD([torch.zeros(1)], 0.1)
    ours, theirs = make(tables.as_optimizer()), make(plain)
    for _ in range(8):
        assert tables.learning_rate == torch.tensor(theirs.get_last_lr()[0]).item()
        plain.step()
        with warnings.catch_warnings(action="error"):
            ours.step()
        theirs.step()


def test_the_view_of_the_rate_survives_loading_and_copying(device):
    tables = make_tables(device)
    view = tables.as_optimizer()
    view.param_groups[0]["lr"] = 0.5
    twin, twin_view = copy.deepcopy((tables, view))
    twin_view.param_groups[0].update(lr=0.25)
    assert (tables.learning_rate, twin.learning_rate) == (0.5, 0.25)
    view.load_state_dict(twin_view.state_dict())
    assert tables.learning_rate == 0.25
    view.param_groups[0]["lr"] = 2
    assert tables.learning_rate == 2


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0)], ids=["tables first", "tables last"])
@every_rule
def test_a_scheduled_run_resumes_bit_for_bit(device, optimizer, order):
    def start():
        tables = make_tables(device, optimizer=optimizer, dtype=torch.bfloat16)
        view = tables.as_optimizer()
        return tables, view, lr_scheduler.ExponentialLR(view, 0.9)

    def run(parts):
        for batch in batches:
            train(parts[0], batch)
            parts[2].step()

    batches = [make_batch(device) for _ in range(3)]
    first, resumed = start(), start()
    run(first)
    for part in order:
        resumed[part].load_state_dict(copy.deepcopy(first[part].state_dict()))
    run(first)
    run(resumed)
    assert_same(snapshot(resumed[0]), snapshot(first[0]))
    assert resumed[2].get_last_lr() == first[2].get_last_lr()


@pytest.mark.parametrize("change", ["checkpoint", "float", "tensor", "rule"])
def test_a_schedule_goes_on_from_a_rate_that_was_set_elsewhere(device, change):
    tables, other = make_tables(device), make_tables(device, optimizer=optim.RowwiseAdagrad(4))
    schedule = lr_scheduler.ExponentialLR(tables.as_optimizer(), 0.5)
    if change == "checkpoint":
        tables.load_state_dict(other.state_dict())
    elif change == "rule":
        tables.set_optimizer(other.optimizer)
    else:
        tables.set_learning_rate(4 if change == "float" else torch.tensor(4.0, device=device))
    schedule.step()
    assert tables.learning_rate == 2


def test_a_new_schedule_starts_from_a_rate_that_was_loaded_in_place(device):
    tables = make_tables(device)
    tables.state_dict()["learning_rate"].fill_(4)  # As torch.distributed.checkpoint.load does.
    lr_scheduler.ExponentialLR(tables.as_optimizer(), 0.5).step()
    assert tables.learning_rate == 2


def test_changing_one_setting_keeps_the_scheduled_rate(device):
    tables = make_tables(device)
    lr_scheduler.ExponentialLR(tables.as_optimizer(), 0.5).step()
    tables.set_optimizer(dataclasses.replace(tables.optimizer, eps=1))
    assert tables.optimizer == optim.RowwiseAdagrad(0.05, eps=1)
    assert tables.learning_rate == pytest.approx(0.05)


def test_a_rate_set_on_the_meta_device_is_kept(device):
    tables = make_tables("meta")
    tables.set_learning_rate(0.5)
    assert tables.learning_rate == 0.5
    assert tables.to_empty(device=device).learning_rate == 0.5
    tables.reset_parameters()
    assert tables.learning_rate == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("saved", "loaded", "message"),
    [
        (optim.Adagrad(1), optim.RowwiseAdagrad(1), "Adagrad, but the module has RowwiseAdagrad"),
        (optim.Adam(1), optim.LAMB(1), "rule is Adam, but the module has LAMB"),
        (None, optim.SGD(1), "rule is optimizer=None, but the module has SGD"),
    ],
)
def test_another_rules_checkpoint_is_refused_by_name(device, saved, loaded, message):
    tables = make_tables(device, optimizer=loaded)
    before = snapshot(tables)
    with pytest.raises(RuntimeError, match=message):
        tables.load_state_dict(make_tables(device, optimizer=saved).state_dict(), strict=False)
    assert_same(snapshot(tables), before)


@every_rule
def test_the_state_is_flat_and_stays_float32(device, optimizer):
    tables = make_tables(device, optimizer=optimizer)
    train(tables, make_batch(device))
    before = copy.deepcopy(tables.flat_optimizer_state())
    tables.half()
    for name, flat in before.items():
        assert_same(torch.cat([tables.optimizer_state(t)[name].flatten() for t in range(3)]), flat)
    assert before.keys() == tables.optimizer_state(0).keys()


def test_new_settings_keep_the_state(device):
    rule = optim.Adam(0.1, eps=0.01)
    tables, batch = make_tables(device, optimizer=rule), make_batch(device)
    train(tables, batch)
    rule = dataclasses.replace(rule, lr=0.3, betas=(0.5, 0.6), weight_decay=0.2)
    tables.set_optimizer(rule)
    reference = Reference(tables, range(3), "sum", rule)
    reference.update(batch, train(tables, batch).cos())
    reference.check(tables)


def test_max_gradient_clamps_the_outputs_gradient(device):
    tables, batch = make_tables(device, max_gradient=0.25), make_batch(device, weighted=True)
    twin = make_tables(device)
    twin.load_state_dict(tables.state_dict())
    gradient = torch.randn(6, tables.output_dim, device=device)
    train(tables, batch, gradient)
    train(twin, batch, gradient.clamp(-0.25, 0.25))
    torch.testing.assert_close(snapshot(tables), snapshot(twin))


@every_rule
def test_a_frozen_table_and_its_state_never_change(device, optimizer):
    tables, batch = make_tables(device, optimizer=optimizer, frozen=[1]), make_batch(device)
    twin, before = copy.deepcopy(tables), snapshot(tables)
    twin.freeze(-2, False)
    assert (tables.frozen, twin.frozen) == ((1,), ())
    assert_same(train(tables, batch), train(twin, batch))
    assert not torch.equal(tables.weight(1), twin.weight(1))
    kept = {key: value for key, value in before.items() if key.startswith("tables.1.")}
    torch.testing.assert_close(snapshot(tables), snapshot(twin) | kept)
    assert_same({key: snapshot(tables)[key] for key in kept}, kept)


def test_freezing_between_forward_and_backward_is_refused(device):
    tables = make_tables(device)
    output = tables(*make_batch(device))
    tables.freeze(0)
    with pytest.raises(RuntimeError, match="frozen or thawed, between forward and backward"):
        output.sum().backward()
    assert tables.step == 0


def test_a_repaired_id_trains_row_0_and_counts_once(device):
    tables = make_tables(device, [(4, 3)], on_fault="repair")
    twin = copy.deepcopy(tables)
    bad, good = (Batch(torch.tensor([2, id_]), torch.tensor([0, 2])).to(device) for id_ in (9, 0))
    assert_same(train(tables, bad), train(twin, good))
    assert_same(snapshot(tables), snapshot(twin))
    count, message = tables.take_faults()
    assert (count, tables.fault_count) == (1, 0)
    assert "id 9" in message
