"""FBGEMM's training modules against float64. None of this needs FBGEMM."""

import copy
import pickle
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

import rowpool
from fbgemm_training_support import (
    FEATURES,
    RULES,
    SHAPES,
    VARIED,
    Call,
    Reference,
    assert_close,
    draw_call,
    gradient_for,
    make_dense,
    make_split,
    rows_and_state,
    step,
)
from rowpool.compat import fbgemm
from rowpool.compat.fbgemm import ComputeDevice, EmbeddingLocation, SparseType
from rowpool.compat.fbgemm import SplitTableBatchedEmbeddingBagsCodegen as Split
from support import assert_same, capture

ROWWISE = "EXACT_ROWWISE_ADAGRAD"
ONE_DIM = [(rows, 12) for rows, _ in SHAPES]
ON_CPU = (EmbeddingLocation.HOST, ComputeDevice.CPU)
ON_GPU = (EmbeddingLocation.DEVICE, ComputeDevice.CUDA)


def follow(module, reference, steps=8, **options):
    for _ in range(steps):
        call = draw_call(module.current_device, **options)
        assert_close(step(module, call), reference.step(call), 1e-4)
        if call.weights is not None:
            assert_close(call.weights.grad, reference.of_weights, 1e-4)
    assert_close(rows_and_state(module), reference.rows_and_state(), 1e-4)


def small_call(device, ids, offsets):
    return Call(torch.tensor(ids), torch.tensor(offsets)).to(device)


@pytest.mark.parametrize("optimizer", RULES)
@pytest.mark.parametrize(
    ("pooling", "options"),
    [("SUM", {}), ("MEAN", {"weighted": True}), ("NONE", {}), ("MEAN", {"sizes": VARIED})],
)
def test_each_optimizer_follows_float64(device, optimizer, pooling, options):
    shapes = ONE_DIM if pooling == "NONE" else SHAPES
    module = make_split(device, shapes, optimizer=optimizer, pooling_mode=pooling)
    follow(module, Reference(module, RULES[optimizer]), steps=20, **options)


@pytest.mark.parametrize(
    ("options", "changes"),
    [
        ({"weight_decay_mode": "L2"}, {"weight_decay": 0.1}),
        ({"weight_decay_mode": "DECOUPLE"}, {"weight_decay": 0.1, "decoupled_decay": True}),
        ({"max_norm": 1.5}, {"max_norm": 1.5}),
    ],
)
def test_row_wise_adagrad_decays_and_limits_rows(device, options, changes):
    module = make_split(device, optimizer=ROWWISE, **options)
    follow(module, Reference(module, replace(RULES[ROWWISE], **changes)))


@pytest.mark.parametrize(("clips", "limit"), [(True, 0.5), (False, torch.inf)])
def test_gradients_are_clipped_only_on_request(device, clips, limit):
    module = make_split(device, gradient_clipping=clips, max_gradient=0.5)
    follow(module, Reference(module, RULES["EXACT_SGD"], limit), weighted=True)


@pytest.mark.parametrize("precision", ["FP16", "BF16"])
def test_tables_and_outputs_may_have_16_bits(device, precision):
    module = make_split(device, weights_precision=precision, output_dtype=precision)
    reference, call = Reference(module, RULES["EXACT_SGD"]), draw_call(device)
    output = step(module, call)
    assert output.dtype == SparseType[precision].as_dtype()
    assert (
        module.output_dtype == module.weights_precision.as_int() == SparseType[precision].as_int()
    )
    assert_close(output, reference.step(call), torch.finfo(output.dtype).eps)
    assert_close(rows_and_state(module), reference.rows, torch.finfo(output.dtype).eps)


@pytest.mark.parametrize("optimizer", ["LAMB", "PARTIAL_ROWWISE_LAMB", "LARS_SGD"])
def test_rows_of_zeros_move_and_no_gradient_gives_no_nan(device, optimizer):
    module = make_split(device, [(2, 4)], [0], optimizer=optimizer, weight_decay=0)
    (rows,) = module.split_embedding_weights()
    rows.zero_()
    gradient = torch.tensor([[1.0] * 4, [0.0] * 4], device=device)
    module(*small_call(device, [0, 1], [0, 1, 2])).backward(gradient)
    assert_close(rows, -0.05 * gradient, 1e-4)


def test_only_updates_count_as_steps_and_two_calls_make_one(device):
    module = make_split(device, [(3, 4)], [0], optimizer="ADAM")
    reference, call = Reference(module, RULES["ADAM"]), small_call(device, [0, 2], [0, 2])
    with torch.no_grad():
        module(*call)
    output = module(*call) + module(*call)
    output.backward(gradient_for(output))
    reference.step(small_call(device, [0, 2, 0, 2], [0, 4]))
    assert module.iter.tolist() == [1]
    assert_close(rows_and_state(module), reference.rows_and_state())


def test_the_rate_the_step_and_other_settings_change_between_steps(device):
    module = make_split(device, optimizer="ADAM")
    reference = Reference(module, RULES["ADAM"])
    follow(module, reference, 2)
    module.set_learning_rate(0.25)
    module.set_optimizer_step(40)
    module.update_hyper_parameters({"beta1": 0.5, "eps": 0.1, "weight_decay": 0})
    reference.rule = replace(reference.rule, lr=0.25, betas=(0.5, 0.95), eps=0.1, weight_decay=0)
    reference.steps = 40
    follow(module, reference, 2)
    with pytest.raises(NotImplementedError, match="lower_bound"):
        module.update_hyper_parameters({"lr": 1, "lower_bound": 0.1})
    with pytest.raises(ValueError, match="beta"):
        module.update_hyper_parameters({"lr": 1, "beta2": 2})
    assert module.get_learning_rate() == module.optimizer_args.learning_rate == 0.25
    module.update_hyper_parameters({"lr": 0.125})
    reference.rule = replace(reference.rule, lr=0.125)
    follow(module, reference, 2)


@pytest.mark.parametrize("make", [make_split, make_dense])
@pytest.mark.parametrize("sizes", [None, VARIED])
def test_feature_requires_grad_only_zeroes_the_weights_gradient(device, make, sizes):
    module, plain = make(device), make(device)
    call = draw_call(device, sizes=sizes, weighted=True)
    marks = torch.tensor([1, 0, 1, 0], dtype=torch.int32)
    marked = call._replace(feature_requires_grad=marks).to(device)
    assert_same(step(module, marked), step(plain, call))
    assert_same(module.split_embedding_weights(), plain.split_embedding_weights())
    bags = torch.tensor([sum(one) for one in sizes or [[6]] * 4])
    kept = marks.repeat_interleave(bags).repeat_interleave(call.offsets.diff().cpu())
    assert_same(marked.weights.grad, call.weights.grad * kept.to(device))
    with pytest.raises(ValueError, match="there are 4 features"):
        module(*call._replace(feature_requires_grad=marks[:3]))


def test_weights_are_passed_over_without_pooling(device):
    module = make_split(device, ONE_DIM, pooling_mode="NONE")
    call = draw_call(device, weighted=True)
    assert_same(module(*call), module(*call[:2]))


def test_two_modules_share_a_merged_output(device):
    """Each rank's part has the first module's blocks, and then the second's."""
    modules = [make_split(device, optimizer=ROWWISE) for _ in range(2)]
    apart = [make_split(device, optimizer=ROWWISE) for _ in range(2)]
    calls = [draw_call(device, sizes=sizes, weighted=True) for sizes in (VARIED, VARIED[::-1])]
    dims = torch.tensor([SHAPES[table][1] for table in FEATURES])
    lengths = torch.stack([torch.tensor(call.sizes).t() * dims for call in calls], dim=1)
    starts = (lengths.flatten().cumsum(0) - lengths.flatten()).view_as(lengths).to(device)
    merged = torch.full((int(lengths.sum()),), torch.nan, device=device)
    for k, (module, call) in enumerate(zip(modules, calls, strict=True)):
        merged = module(*call, vbe_output=merged, vbe_output_offsets=starts[:, k].contiguous())
    merged.backward(gradient_for(merged))

    copies = [call.to(device) for call in calls]
    parts = [apart[k](*copies[k]).split(lengths[:, k].sum(1).tolist()) for k in range(2)]
    expected = torch.cat([parts[k][rank] for rank in range(2) for k in range(2)])
    expected.backward(gradient_for(expected))
    assert_same(merged, expected)
    for k in range(2):
        assert_same(rows_and_state(modules[k]), rows_and_state(apart[k]))
        assert_same(calls[k].weights.grad, copies[k].weights.grad)


def test_a_merged_output_needs_all_its_arguments(device):
    module, call = make_split(device), draw_call(device, sizes=VARIED)
    output, starts = torch.zeros(999, device=device), torch.zeros(2, 4, dtype=torch.int64)
    with pytest.raises(ValueError, match="need each other"):
        module(*call, vbe_output=output)
    with pytest.raises(ValueError, match="batch_size_per_feature_per_rank"):
        module(*call[:2], vbe_output=output, vbe_output_offsets=starts)
    with pytest.raises(ValueError, match=r"must be \[ranks, features\], \[2, 4\]"):
        module(*call, vbe_output=output, vbe_output_offsets=starts.t())


@pytest.mark.parametrize("sizes", [None, VARIED])
def test_optimizer_none_gives_a_sparse_gradient(device, sizes):
    module = make_split(device, ONE_DIM, optimizer="NONE")
    reference, call = Reference(module), draw_call(device, sizes=sizes, weighted=True)
    assert [(name, id(one)) for name, one in module.named_parameters()] == [
        ("weights_dev", id(module.weights_dev))
    ]
    output = module(*call, total_unique_indices=1)
    output.backward(gradient_for(output))
    assert_close(output.detach(), reference.step(call))
    assert module.weights_dev.grad.is_sparse
    assert_close(module.weights_dev.grad.to_dense(), torch.cat(reference.of_rows))
    assert_same(module.weights_dev.detach().double(), torch.cat(reference.rows))
    for method in (module.get_optimizer_state, lambda: module.set_learning_rate(1)):
        with pytest.raises(NotImplementedError, match="optimizer is NONE"):
            method()


@pytest.mark.parametrize(("pooling", "sizes"), [("SUM", VARIED), ("MEAN", None), ("NONE", None)])
def test_the_dense_module_gives_a_flat_gradient(device, pooling, sizes):
    module = make_dense(device, ONE_DIM if pooling == "NONE" else SHAPES, pooling_mode=pooling)
    reference, call = Reference(module), draw_call(device, sizes=sizes, weighted=pooling != "NONE")
    assert_close(step(module, call), reference.step(call))
    assert_close(module.weights.grad, torch.cat([one.flatten() for one in reference.of_rows]))
    if pooling != "NONE":
        assert_close(call.weights.grad, reference.of_weights)


def test_the_dense_modules_parameter_stays_the_one_that_it_reads(device):
    module, call = make_dense(device), draw_call(device)
    before = module(*call)
    assigned = copy.deepcopy(module)
    assigned.weights = torch.nn.Parameter(2 * module.weights.detach())
    assert_same(assigned(*call), 2 * before)
    doubled = torch.func.functional_call(module, {"weights": assigned.weights}, tuple(call))
    assert_same(doubled, 2 * before)
    with pytest.raises(ValueError, match=r"weights is torch.float32 \[3\]"):
        module.weights = torch.nn.Parameter(torch.zeros(3))
    remade = copy.deepcopy(module).to("meta").to_empty(device=device)
    remade.load_state_dict(module.state_dict())
    for one in (assigned, remade, pickle.loads(pickle.dumps(module)), module.half()):
        assert [name for name, _ in one.named_parameters()] == ["weights"]
        step(one, call)
        assert one.weights.grad.any()
    assert module.weights_precision == SparseType.FP16


def test_first_rows_are_zeros_or_standard_normal(device):
    place = ON_CPU if device == "cpu" else ON_GPU
    split = Split([(500, 20, *place)])
    assert not split.split_embedding_weights()[0].any()
    split.init_embedding_weights_uniform(2, 3)
    assert split.split_embedding_weights()[0].mean().item() == pytest.approx(2.5, abs=0.02)
    dense = fbgemm.DenseTableBatchedEmbeddingBagsCodegen([(500, 20)], use_cpu=device == "cpu")
    assert dense.weights.std().item() == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("make", [make_split, make_dense])
def test_column_shards_are_one_slice_of_the_flat_buffer(device, make):
    module = make(device, [(5, 3), (7, 6), (7, 6)], None)
    name = {"cpu": "weights_host", "cuda": "weights_dev"}[device]
    flat = getattr(module, name if make is make_split else "weights").detach()
    assert module.weights_physical_offsets[:3] == [0, 15, 57]
    flat[15:].view(-1, 6).copy_(torch.arange(14.0)[:, None])
    output = module(*small_call(device, [2, 2], [0, 0, 1, 2]))
    assert output.tolist() == [[0] * 3 + [2] * 6 + [9] * 6]


@pytest.mark.parametrize(
    ("optimizer", "state"),
    [
        ("EXACT_ADAGRAD", [("sum", (5, 4))]),
        (ROWWISE, [("sum", (5,))]),
        ("ADAM", [("exp_avg", (5, 4)), ("exp_avg_sq", (5, 4))]),
        ("PARTIAL_ROWWISE_LAMB", [("exp_avg", (5, 4)), ("exp_avg_sq", (5,))]),
        ("LARS_SGD", [("momentum_buffer", (5, 4))]),
    ],
)
def test_the_state_is_live_and_has_fbgemms_names(device, optimizer, state):
    module = make_split(device, optimizer=optimizer)
    assert [(name, one.shape) for name, one in module.get_optimizer_state()[1].items()] == state
    module.split_optimizer_states()[1][0].fill_(1)
    flat = module.get_optimizer_buffer("momentum1_host" if device == "cpu" else "momentum1_dev")
    assert flat.nonzero()[0].item() == module.momentum1_offsets[1].item()
    assert make_split(device).get_optimizer_state() == []


def test_a_module_made_on_the_meta_device_keeps_its_settings(device):
    module = Split([(3, 4, *(ON_CPU if device == "cpu" else ON_GPU))], device="meta")
    module.set_learning_rate(0.5)
    assert module.split_embedding_weights()[0].is_meta
    assert module.use_cpu == (device == "cpu")
    module.to_empty(device=device).init_embedding_weights_uniform(1, 1)
    module(*small_call(device, [1], [0, 1])).sum().backward()
    assert module.split_embedding_weights()[0][:, 0].tolist() == [1, 0.5, 1]


def test_managed_tables_in_the_gpus_memory_are_in_the_buffer_that_their_spec_names():
    specs = [(3, 4, *ON_GPU), (2, 4, EmbeddingLocation.MANAGED, ComputeDevice.CUDA)]
    module = Split(specs, device="meta", enforce_hbm=True)
    assert [len(module.weights_dev), len(module.weights_uvm), len(module.weights_host)] == [
        20,
        20,
        0,
    ]


@pytest.mark.parametrize("mode", ["WARNING", "IGNORE", "V2_WARNING"])
@pytest.mark.parametrize("sizes", [None, [[2]]])
def test_repairs_train_row_0_and_leave_the_inputs_alone(device, caplog, mode, sizes):
    module, good = (make_split(device, [(5, 4)], [0], bounds_check_mode=mode) for _ in range(2))
    call = small_call(device, [1, 7, -2, 3], [0, 2, 3])._replace(sizes=sizes)
    repaired = small_call(device, [1, 0, 0, 3], [0, 2, 4])._replace(sizes=sizes)
    assert_same(step(module, call), step(good, repaired))
    assert_same(rows_and_state(module), rows_and_state(good))
    assert (call.indices.tolist(), call.offsets.tolist()) == ([1, 7, -2, 3], [0, 2, 3])
    assert module.bounds_check_warning.tolist() == [0 if mode == "IGNORE" else 3]
    assert ("repaired" in caplog.text) == (mode != "IGNORE")
    step(module, repaired)
    assert module.bounds_check_warning.tolist() == [0]
    rowpool.check()


@pytest.mark.parametrize(("ids", "offsets"), [([1, 7], [0, 2]), ([1, 2], [0, 1])])
def test_the_fatal_mode_raises_and_the_module_stays_usable(device, ids, offsets):
    module = make_split(device, [(5, 4)], [0], bounds_check_mode="FATAL")

    def step_and_wait(ids, offsets):
        step(module, small_call(device, ids, offsets))
        rowpool.check()

    with pytest.raises(IndexError):
        step_and_wait(ids, offsets)
    step_and_wait([1], [0, 1])


def test_fbgemms_variable_overrides_the_bounds_mode(monkeypatch):
    monkeypatch.setenv("FBGEMM_TBE_BOUNDS_CHECK_MODE", "6")
    assert make_split("cpu").bounds_check_mode_int == fbgemm.BoundsCheckMode.FATAL
    monkeypatch.setenv("FBGEMM_TBE_BOUNDS_CHECK_MODE", "fatal")
    with pytest.raises(ValueError, match="FBGEMM_TBE_BOUNDS_CHECK_MODE is 'fatal'"):
        make_split("cpu")


@pytest.mark.parametrize("mode", ["FATAL", "WARNING", "NONE"])
def test_index_minus_one_is_pruned(device, mode):
    module = make_split(device, pooling_mode="MEAN", bounds_check_mode=mode)
    reference, call = Reference(module, RULES["EXACT_SGD"]), draw_call(device)
    call.indices[::3] = -1
    assert_close(step(module, call._replace(indices=call.indices.int())), reference.step(call))
    assert_close(rows_and_state(module), reference.rows)
    rowpool.check()


@pytest.mark.parametrize(
    "options",
    [
        {"optimizer": "SGD"},
        {"optimizer": "ENSEMBLE_ROWWISE_ADAGRAD"},
        {"weight_decay_mode": "COUNTER"},
        {"weight_decay_mode": "DECOUPLE_GLOBAL"},
        {"weights_precision": "INT8"},
        {"weights_precision": "NFP8"},
        {"output_dtype": "INT8"},
        {"optimizer_state_dtypes": {"momentum1": SparseType.BF16}},
        {"extra_optimizer_config": SimpleNamespace(use_rowwise_bias_correction=True)},
        {"counter_based_regularization": object()},
        {"cowclip_regularization": object()},
        {"uvm_non_rowwise_momentum": True},
        {"stats_reporter_config": object()},
        {"tbe_input_multiplexer_config": object()},
        {"enable_raw_embedding_streaming": True},
        {"gather_uvm_cache_stats": True},
        {"record_cache_metrics": fbgemm.RecordCacheMetrics(True, False)},
    ],
    ids=lambda options: next(iter(options)),
)
def test_an_effect_that_we_lack_is_refused_by_name(options):
    with pytest.raises(NotImplementedError, match=f"^{next(iter(options))}"):
        make_split("cpu", **options)


@pytest.mark.parametrize(
    ("specs", "options", "message"),
    [
        ([], {}, "embedding_specs is empty"),
        ([(3, 4)], {}, r"embedding_specs\[0\] is \(3, 4\)"),
        ([(3, 4, *ON_CPU), (3, 4, *ON_GPU)], {}, "all tables must have the same"),
        ([(3, 4, *ON_GPU)], {"device": "cpu"}, "but the device is cpu"),
        ([(3, 4, ON_GPU[0], ON_CPU[1])], {}, "a CPU takes HOST"),
        ([(3, 4, *ON_CPU)] * 2, {"feature_table_map": [1, 1]}, r"tables \[0\] no feature"),
        ([(3, 4, *ON_CPU)], {"optimizer": "adamw"}, "optimizer is 'adamw'"),
        ([(3, 4, *ON_CPU)], {"learning_rte": 1}, "learning_rte"),
    ],
)
def test_bad_arguments_are_named(specs, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Split(specs, **options)


@pytest.mark.compile
@pytest.mark.parametrize(("make", "sizes"), [(make_split, None), (make_dense, VARIED)])
def test_a_compiled_step_is_the_eager_one(device, make, sizes):
    module, eager = make(device), make(device)
    call = draw_call(device, sizes=sizes, weighted=True)
    call = call._replace(feature_requires_grad=torch.tensor([1, 0, 1, 1], device=device))
    other = call.to(device)
    compiled = torch.compile(module, fullgraph=True, backend="aot_eager")
    assert_same(step(compiled, call), step(eager, other))
    assert_same(call.weights.grad, other.weights.grad)
    assert_same(module.split_embedding_weights(), eager.split_embedding_weights())
    assert_same(*([one.grad for one in by.parameters()] for by in (module, eager)))


@pytest.mark.graph
def test_a_replayed_step_follows_the_learning_rate(cuda):
    module, eager = (make_split(cuda, optimizer="ADAM") for _ in range(2))
    call = draw_call(cuda)
    gradient = gradient_for(step(eager, call))
    graph, _ = capture(lambda: module(*call).backward(gradient))
    for rate in (0.5, 0.01):
        module.set_learning_rate(rate)
        eager.set_learning_rate(rate)
        graph.replay()
        step(eager, call)
    assert_same(rows_and_state(module), rows_and_state(eager))
