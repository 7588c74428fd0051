"""compat.fbgemm's inference module, with no FBGEMM at hand."""

import copy
import io
import pickle
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import rowpool
from fbgemm_support import (
    KINDS,
    Case,
    assert_within_rounding,
    decode,
    draw_case,
    on,
    random_weights,
)
from rowpool.compat.fbgemm import (
    EmbeddingLocation,
    IntNBitTableBatchedEmbeddingBagsCodegen,
    PoolingMode,
    RecordCacheMetrics,
    SparseType,
)

TABLES = [(9, 8, "INT4"), (5, 12, "FP16"), (7, 4, "INT8")]


def mixed(**options):
    remappings = [torch.tensor([8, -1, 0, 3]), None, None]
    return Case(TABLES, [0, 1, 2, 0], **{"remappings": remappings, **options})


def check(case, module, batch, device):
    assert_within_rounding(module(*on(device, batch)), *case.expect(*batch))


def tensors(device, *lists):
    return [torch.tensor(one, device=device) for one in lists]


def test_fbgemm_is_not_imported():
    code = "import sys, rowpool.compat.fbgemm; sys.exit('fbgemm_gpu' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("seed", range(40))
def test_random_modules_match_the_reference(device, seed):
    case = draw_case(seed, bounds=["FATAL", "WARNING", "IGNORE", "NONE"][seed % 4])
    module = case.build(device)
    check(case, module, case.draw_batch(), device)
    rowpool.check()
    assert module.bounds_check_warning.tolist() == [0]


@pytest.mark.parametrize("seed", range(40))
def test_repairs_leave_the_inputs_alone(device, seed):
    case = draw_case(seed, bounds=["WARNING", "IGNORE", "V2_WARNING", "V2_IGNORE"][seed % 4])
    batch = case.draw_batch(bad_ids=True, bad_offsets=True)
    inputs = on(device, batch)
    assert_within_rounding(case.build(device)(*inputs), *case.expect(*batch))
    torch.testing.assert_close(on("cpu", inputs), list(batch), rtol=0, atol=0)
    rowpool.check()


@pytest.mark.parametrize("pooling", ["SUM", "MEAN", "NONE"])
def test_int8_output_is_requantized_with_its_scale_at_the_back(device, pooling):
    case = Case([(9, 16, "INT4"), (5, 16, "INT8")], [0, 1, 0], pooling, "INT8")
    batch = case.draw_batch()
    expected = case.expect(*batch)[0].view(-1, 16)
    output = case.build(device)(*on(device, batch)).cpu()
    assert output.shape == ((len(batch[0]), 24) if pooling == "NONE" else (5, 3 * 24))
    codes, back = output.view(-1, 24).split(16, dim=1)
    scale, bias = back.contiguous().view(torch.float32).double().split(1, dim=1)
    assert ((codes * scale + bias - expected).abs() <= scale / 2 + 1e-4).all()
    torch.testing.assert_close(
        scale[:, 0] * 255, expected.amax(1) - expected.amin(1), rtol=0, atol=1e-4
    )


def test_bfloat16_tables_and_the_default_output(device):
    case = Case([(9, 6, "BF16")], [0])
    location = EmbeddingLocation.HOST if device == "cpu" else EmbeddingLocation.DEVICE
    module = IntNBitTableBatchedEmbeddingBagsCodegen(
        [("t", 9, 6, SparseType.BF16, location)], device=device
    )
    module.assign_embedding_weights(case.weights)
    batch = case.draw_batch()
    check(case, module, batch, device)
    assert module(*batch).dtype == torch.float16
    assert module.row_alignment == (1 if device == "cpu" else 16)


def test_inputs_are_taken_as_fbgemm_takes_them(device):
    case = mixed()
    module, (ids, offsets, _) = case.build(device), case.draw_batch()
    weights = torch.randn(len(ids), requires_grad=True)
    output = module._forward_impl(
        indices=ids.long(), offsets=offsets.int(), per_sample_weights=weights
    )
    assert (output.device.type, output.requires_grad) == (device, False)
    assert_within_rounding(output, *case.expect(ids, offsets, weights.detach()))
    module.prefetch(ids, offsets)
    assert torch.equal(module(ids, offsets, torch.empty(0)), module(ids, offsets))
    assert module(ids[:0], offsets[:1]).shape == (0, module.total_D)
    assert not module(ids[:0], torch.zeros_like(offsets)).any()


def test_warning_counts_and_logs(device, caplog):
    module = Case([(5, 8, "INT8")], [0]).build(device)
    bad, good, offsets = tensors(device, [9, -2, 2], [0, 1, 2], [0, 1, 3])
    for ids, count in [(bad, 2), (bad, 2), (good, 0), (bad, 2)]:
        module(ids, offsets)
        assert [module.bounds_check_warning.item() for _ in range(2)] == [count, count]
    assert len(caplog.messages) == 3
    assert "out of range for table 0, which has 5 rows" in caplog.messages[0]
    module(bad, offsets)
    module(good, offsets)
    assert module.bounds_check_warning.item() == (0 if device == "cpu" else 2)


def test_warning_logs_without_being_asked(device, caplog):
    module = Case([(5, 8, "INT8")], [0]).build(device)
    for ids in ([9], [0]):
        module(*tensors(device, ids, [0, 1])).cpu()
    assert "id 9 at position 0" in caplog.text


def test_a_gpu_that_always_repairs_is_seldom_polled(monkeypatch, caplog):
    """A GPU's route, on the CPU."""
    module = Case([(5, 8, "INT8")], [0]).build("cpu")
    after_call = module._warnings.after_call
    monkeypatch.setattr(module._warnings, "after_call", lambda _: after_call(on_cpu=False))
    for _ in range(100):
        module(*tensors("cpu", [9], [0, 1]))
    assert [message.split()[1] for message in caplog.messages] == ["1", "64"]
    assert module.bounds_check_warning.item() == 100


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda one: pickle.loads(pickle.dumps(one))])
def test_a_copy_has_its_own_warnings(device, clone):
    module = Case([(5, 8, "INT8")], [0]).build(device)
    copied = clone(module)
    copied(*tensors(device, [9], [0, 1]))
    assert [one.bounds_check_warning.item() for one in (module, copied)] == [0, 1]


def test_ignore_is_silent(device, caplog):
    module = Case([(5, 8, "INT8")], [0], bounds="IGNORE").build(device)
    module(*tensors(device, [9], [0, 1]))
    rowpool.check()
    assert (module.bounds_check_warning.item(), caplog.messages) == (0, [])


@pytest.mark.parametrize("bounds", ["FATAL", "V2_FATAL"])
@pytest.mark.parametrize(("ids", "offsets"), [([5, 0], [0, 2]), ([0, 0], [0, 1])])
def test_fatal_raises_and_the_module_lives_on(device, bounds, ids, offsets):
    case = Case([(5, 8, "INT8")], [0], bounds=bounds)
    module, good = case.build(device), case.draw_batch()
    for raises in (rowpool.check, lambda: module(*good)):
        if device == "cpu":
            with pytest.raises(IndexError):
                module(*tensors(device, ids, offsets))
        else:
            module(*tensors(device, ids, offsets)).cpu()
            with pytest.raises(IndexError):
                raises()
        check(case, module, good, device)
    rowpool.check()


def test_fatal_raises_in_the_cpu_thread_that_has_the_bad_id():
    module = Case([(5, 64, "INT8")], [0], bounds="FATAL").build("cpu")
    ids, offsets = torch.zeros(20_000).long(), torch.tensor([0, 20_000])
    batches = [ids, ids.index_fill(0, offsets[:1], 9)] * 100
    with ThreadPoolExecutor(4) as pool:
        calls = [pool.submit(module, batch, offsets) for batch in batches]
    assert [isinstance(call.exception(), IndexError) for call in calls] == [False, True] * 100


def test_mode_none_ignores_spare_ids_and_is_still_safe(device):
    case = Case([(5, 8, "INT8")], [0], bounds="NONE")
    module = case.build(device)
    output = module(*tensors(device, [3, 99], [0, 1]))
    assert_within_rounding(output, *case.expect(*tensors("cpu", [3], [0, 1])))
    if device == "cpu":
        with pytest.raises(IndexError, match="id 99"):
            module(*tensors(device, [99], [0, 1]))
    else:
        assert not module(*tensors(device, [99], [0, 1])).any()
    rowpool.check()


def test_weights_exist_only_once_initialized(device):
    case = mixed()
    module, batch = case.build(device, weight_lists=None), case.draw_batch()
    assert len(module.weights_host) + len(module.weights_dev) == 0
    for use in (lambda: module(*batch), module.split_embedding_weights):
        with pytest.raises(RuntimeError, match="call initialize_weights"):
            use()
    module.initialize_weights()
    assert not module(*batch).any()
    module.assign_embedding_weights(case.weights)
    module.initialize_weights()
    check(case, module, batch, device)


@pytest.mark.parametrize("kind", [*KINDS, "BF16"])
def test_random_weights_are_finite(device, kind):
    module = Case([(50, 12, kind)], [0]).build(device, weight_lists=None)
    module.fill_random_weights()
    values = decode(
        kind,
        [
            part if part is None else part.cpu().contiguous()
            for part in module.split_embedding_weights()[0]
        ],
    )
    assert values.abs().max() <= (480 if kind == "FP8" else 1.001)
    assert values.std(0).min() > 0.3


@pytest.mark.parametrize("mode", [0, 1, 2])
def test_views_are_live(device, mode):
    case = Case([(3, 4, "FP32"), (5, 8, "INT8")], [0, 1])
    module = case.build(device)
    rows, *rest = module.split_embedding_weights_with_scale_bias(mode)[1]
    case.weights[1] = codes, front = random_weights("INT8", 5, 8)
    if mode == 0:
        rows[:, :12] = torch.cat([front, codes], 1)
    else:
        sources = [codes, front] if mode == 1 else [codes, *front.view(torch.float16).split(1, 1)]
        for view, source in zip([rows, *rest], sources, strict=False):
            view.copy_(source)
    assert sum(view is not None for view in rest) == mode
    check(case, module, case.draw_batch(), device)


@pytest.mark.parametrize(
    ("last", "message"),
    [
        (lambda codes, front: (codes[:1], front), "table 2's codes has shape [1, 4]"),
        (lambda codes, front: (codes.float(), front), "table 2's codes must hold bytes"),
        (lambda codes, front: (codes, front[:, :2]), "table 2's scale_bias has shape [7, 2]"),
        (lambda codes, _: (codes, None), "table 2's scale_bias must be a tensor for INT8"),
        (lambda codes, _: codes, "table 2's weights must be a pair"),
    ],
)
def test_bad_weights_are_named_and_change_nothing(device, last, message):
    case = mixed()
    module, other = case.build(device), mixed().weights
    with pytest.raises((TypeError, ValueError), match=re.escape(message)):
        module.assign_embedding_weights([*other[:2], last(*other[2])])
    with pytest.raises(ValueError, match="weights for 2 of 3 tables"):
        module.assign_embedding_weights(other[:2])
    check(case, module, case.draw_batch(), device)


@pytest.mark.parametrize(
    "prepare", [lambda module: module, torch.jit.script], ids=["eager", "script"]
)
def test_rows_are_replaced_in_place(device, prepare):
    case = mixed()
    module = prepare(case.build(device))
    codes, front = random_weights("INT4", 3, 8)
    rows = torch.cat([front, codes], 1)
    module.embedding_inplace_update([0, 1], [[8, 3, 8], []], [rows, torch.empty(0)])
    for part, new in zip(case.weights[0], (codes, front), strict=True):
        part[[3, 8]] = new[1:]
    for arguments, message in [
        (([0, 0], [[0, 1, 2], [9]], [rows, rows[:1]]), "table 0 has 9 rows"),
        (([0], [[-1]], [rows[:1]]), "runs from -1 to -1"),
        (([3], [[0]], [rows[:1]]), "there are 3 tables"),
        (([0], [[0]], [codes[:1]]), "update_weights[0] has shape [1, 4]"),
        (([0], [], []), "the lengths [1, 0, 0]"),
    ]:
        with pytest.raises((IndexError, ValueError, torch.jit.Error), match=re.escape(message)):
            module.embedding_inplace_update(*arguments)
    check(case, module, case.draw_batch(20), device)


def test_remappings_can_be_replaced_and_removed(device):
    case = mixed()
    module = case.build(device)
    view = module.split_embedding_weights()[0][0]
    for case.remappings in ([None, torch.tensor([4, 4, -1] * 9), torch.tensor([6]).int()], []):
        module.set_index_remappings(case.remappings, 0.5, False)
        check(case, module, case.draw_batch(), device)
    assert module.split_embedding_weights()[0][0].data_ptr() == view.data_ptr()
    with pytest.raises((ValueError, IndexError), match="9"):
        module.set_index_remappings_array([torch.tensor([9]), None, None])


def construct(device, kind=SparseType.INT8, location=None, **options):
    if location is None:
        location = EmbeddingLocation.HOST if device == "cpu" else EmbeddingLocation.DEVICE
    return IntNBitTableBatchedEmbeddingBagsCodegen(
        [("t", 5, 8, kind, location)], device=device, **options
    )


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"location": EmbeddingLocation.MTIA}, "MTIA"),
        ({"kind": SparseType.MX4}, "MX4"),
        ({"kind": SparseType.NFP8}, "NFP8"),
        ({"output_dtype": SparseType.INT4}, "output_dtype"),
        ({"reverse_qparam": True}, "reverse_qparam"),
        ({"scale_bias_size_in_bytes": 8}, "scale_bias_size_in_bytes"),
        ({"gather_uvm_cache_stats": True}, "gather_uvm_cache_stats"),
        ({"record_cache_metrics": RecordCacheMetrics(False, True)}, "record_cache_metrics"),
    ],
)
def test_what_is_lacking_is_refused_by_name(options, name):
    with pytest.raises(NotImplementedError, match=name):
        construct("meta", **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"no_such_option": 1}, "no_such_option"),
        ({"pooling_mode": EmbeddingLocation.DEVICE}, "it must be a PoolingMode"),
        ({"bounds_check_mode": 9}, "bounds_check_mode is 9"),
        ({"kind": "int3"}, "embedding_specs[0][3] is 'int3'"),
        ({"location": EmbeddingLocation.DEVICE}, "a CPU takes HOST"),
        ({"indices_dtype": torch.float32}, "indices_dtype"),
        ({"row_alignment": 0}, "row_alignment"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises((TypeError, ValueError), match=re.escape(message)):
        construct("cpu", **options)


def test_options_without_effect_are_accepted(device):
    case = Case([(5, 8, "FP16")], [0])
    module = case.build(
        device,
        cache_load_factor=0.9,
        cache_sets=7,
        cache_assoc=1,
        uvm_host_mapped=True,
        record_cache_metrics=RecordCacheMetrics(False, False),
        reverse_qparam=True,
        scale_bias_size_in_bytes=8,
        fp8_exponent_bits=-1,
        pooling_mode=PoolingMode.SUM.value,
    )
    check(case, module, case.draw_batch(), device)
    managed = construct("meta", location=EmbeddingLocation.MANAGED_CACHING, enforce_hbm=True)
    assert managed.row_alignment == 16


def test_no_device_means_the_gpu():
    if torch.cuda.is_available():
        assert construct(None).current_device == torch.device("cuda", torch.cuda.current_device())
    else:
        with pytest.raises(ValueError, match='pass device="cpu"'):
            construct(None)


def test_a_meta_module_has_shapes_and_can_be_made_real(device):
    case = mixed()
    module, batch = case.build("meta"), case.draw_batch()
    output = module(*batch)
    assert (output.is_meta, output.shape) == (True, (5, 32))
    assert module.split_embedding_weights(False)[0][0].shape == (9, 16)
    assert module.state_dict()["D_offsets"].is_meta
    module.to_empty(device=device).assign_embedding_weights(case.weights)
    check(case, module, batch, device)


@pytest.mark.parametrize("initialized", [False, True])
def test_a_move_takes_the_weights_and_a_cast_changes_nothing(device, initialized):
    case = mixed()
    model = torch.nn.Sequential(case.build("cpu", weight_lists=case.weights * initialized))
    (module,) = model.to(device).double().half()
    if not initialized:
        module.assign_embedding_weights(case.weights)
    batch = case.draw_batch()
    check(case, module, batch, device)
    assert (module(*batch).dtype, module(*batch).device.type) == (torch.float32, device)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda one: pickle.loads(pickle.dumps(one))])
def test_a_copy_stands_alone(device, clone):
    case = mixed(bounds="FATAL")
    module = case.build(device)
    copied = clone(module)
    module.fill_random_weights()
    check(case, copied, case.draw_batch(), device)
    ids, offsets, _ = case.draw_batch()
    with pytest.raises(IndexError):  # noqa: PT012 - Which line raises depends on the device.
        copied(ids + 100, offsets)
        rowpool.check()


def test_the_state_dict_carries_the_remapping_and_checks_the_shapes(device):
    case = mixed()
    state = torch.nn.Sequential(case.build(device)).state_dict()
    model = torch.nn.Sequential(case.build(device, index_remapping=None))
    model.load_state_dict({**state, "0.lxu_cache_state": torch.zeros(3)})
    for key, message in [
        ("rows_per_table", "0.rows_per_table is [1]"),
        ("index_remapping_hash_table", "call set_index_remappings"),
        ("index_remappings_array_offsets", "does not split the array"),
        ("other", 'Unexpected key(s) in state_dict: "0.other"'),
    ]:
        with pytest.raises(RuntimeError, match=re.escape(message)):
            model.load_state_dict({**state, f"0.{key}": torch.tensor([1])})
    check(case, model[0], case.draw_batch(), device)


def test_a_state_dict_without_a_remapping_removes_the_module_s(device):
    case = mixed()
    module, case.remappings = case.build(device), None
    module.load_state_dict(case.build(device).state_dict())
    check(case, module, case.draw_batch(), device)
    with pytest.raises(RuntimeError, match=r'Missing key.*"D_offsets"'):
        module.load_state_dict({})


def reloaded(module):
    file = io.BytesIO()
    torch.jit.save(torch.jit.script(module), file)
    return torch.jit.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize(
    "transform",
    [
        pytest.param(reloaded, id="script"),
        pytest.param(torch.fx.symbolic_trace, id="fx"),
        pytest.param(lambda module: reloaded(torch.fx.symbolic_trace(module)), id="fx, script"),
        pytest.param(
            lambda module: torch.compile(module, fullgraph=True, dynamic=True),
            id="compile",
            marks=pytest.mark.compile,
        ),
    ],
)
def test_tracers_and_compilers_keep_the_results(device, transform):
    case = mixed()
    module = transform(case.build(device))
    for batch_size, weighted in [(3, False), (6, True)]:
        ids, offsets, _ = case.draw_batch(batch_size, bad_ids=True)
        batch = (ids.int(), offsets.int(), torch.randn(len(ids)) if weighted else None)
        assert_within_rounding(module(*batch), *case.expect(*batch))  # The inputs are moved too.
    rowpool.check()


@pytest.mark.compile
def test_export_and_jit_trace_keep_the_results(device):
    case = mixed()
    module, batch = case.build(device), case.draw_batch(bad_ids=True)[:2]
    inputs = tuple(on(device, batch))
    check(case, torch.export.export(module, inputs).module(), batch, device)
    check(case, torch.jit.trace(module, inputs), batch, device)


@pytest.mark.parametrize(
    "transform",
    [
        pytest.param(torch.jit.script, id="script"),
        pytest.param(torch.fx.symbolic_trace, id="fx"),
        pytest.param(
            lambda module: torch.compile(module, fullgraph=True, backend="aot_eager"),
            id="compile",
            marks=pytest.mark.compile,
        ),
    ],
)
def test_fatal_outlives_tracers_and_compilers(device, transform):
    module = transform(Case([(5, 8, "INT8")], [0], bounds="FATAL").build(device))
    with pytest.raises((IndexError, RuntimeError), match="id 9"):  # noqa: PT012
        module(*tensors(device, [9], [0, 1]))
        if device == "cuda":
            rowpool.check()
    rowpool.check()


@pytest.mark.compile
def test_a_compiled_module_counts_its_repairs(device):
    module = Case([(5, 8, "INT8")], [0]).build(device)
    compiled = torch.compile(module, fullgraph=True, dynamic=True, backend="aot_eager")
    for ids in ([9, 9, 0], [0, 0, 9]):
        compiled(*tensors(device, ids, [0, 3]))
        assert module.bounds_check_warning.item() == ids.count(9)


def test_a_scripted_module_has_live_views(device):
    case = mixed()
    module = case.build(device)
    scripted = reloaded(module)
    with pytest.raises(torch.jit.Error, match="use mode 1"):
        scripted.split_embedding_weights_with_scale_bias(2)
    for mode in range(2):
        views = [one.split_embedding_weights_with_scale_bias(mode) for one in (scripted, module)]
        torch.testing.assert_close(*views, rtol=0, atol=0)
    scripted.split_embedding_weights()[1][0].zero_()
    case.weights[1][0].zero_()
    check(case, scripted, case.draw_batch(), device)


@pytest.mark.graph
def test_a_graph_follows_new_ids_and_counts_repairs(cuda):
    case = Case([(5, 8, "INT8")], [0])
    module, (ids, offsets) = case.build(cuda), tensors(cuda, [0, 1, 2], [0, 1, 3])
    module(ids, offsets)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        outputs = [module(ids, offsets) for _ in range(70)]
    ids.copy_(torch.tensor([4, 9, 3]))
    graph.replay()
    assert_within_rounding(outputs[-1], *case.expect(ids.cpu(), offsets.cpu()))
    assert module.bounds_check_warning.item() == 70
