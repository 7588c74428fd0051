"""Against the real FBGEMM, on its CPU. Where it is not installed, pass `-m "not fbgemm"`."""

import importlib
import inspect
import random

import pytest
import torch

import rowpool
from fbgemm_support import KINDS, Case, assert_within_rounding, draw_case, on
from rowpool.compat import fbgemm

pytestmark = [pytest.mark.fbgemm, pytest.mark.filterwarnings("ignore:To copy construct")]


@pytest.fixture(scope="module")
def real():
    return importlib.import_module("fbgemm_gpu.split_table_batched_embeddings_ops_inference")


@pytest.fixture(scope="module")
def quantize_embs():
    return importlib.import_module("fbgemm_gpu.tbe.utils").quantize_embs


def awkward_values(dim):
    """Rows of many sizes, rows far from zero, constant ones, and ones with ties."""
    sizes = 10 ** torch.linspace(-7, 3, 60)[:, None]
    constants = torch.tensor([[0], [1], [0.1], [-1000.3]]).expand(-1, dim)
    ties = torch.randint(31, (20, dim)) / 2
    return torch.cat([torch.randn(60, dim) * sizes, torch.randn(60, dim) + sizes, constants, ties])


def test_the_constructor_has_fbgemms_arguments_and_defaults(real):
    def arguments(library):
        parameters = inspect.signature(library.IntNBitTableBatchedEmbeddingBagsCodegen).parameters
        return [(name, one.kind, repr(one.default)) for name, one in parameters.items()]

    assert arguments(fbgemm) == arguments(real)


@pytest.mark.parametrize(
    "name", ["SparseType", "EmbeddingLocation", "PoolingMode", "BoundsCheckMode", "CacheAlgorithm"]
)
def test_the_enums_are_fbgemms(real, name):
    ours, theirs = ([(one.name, one.value) for one in getattr(by, name)] for by in (fbgemm, real))
    assert ours == theirs


@pytest.mark.parametrize("ours", fbgemm.SparseType)
def test_sparse_types_know_the_same_facts(real, ours):
    theirs = real.SparseType[ours.name]
    assert {theirs: "found"}[ours] == "found"
    for fact in ("as_dtype", "bit_rate", "align_size", "is_float", "__str__"):
        assert getattr(ours, fact)() == getattr(theirs, fact)()
    number = ours.as_int()  # For MX4 and NFP8, FBGEMM's as_int disagrees with its from_int.
    assert fbgemm.SparseType.from_int(number) == real.SparseType.from_int(number) == ours
    dtype, is_mx = ours.as_dtype(), ours.name == "MX4"
    assert fbgemm.SparseType.from_dtype(dtype, is_mx) == real.SparseType.from_dtype(dtype, is_mx)


@pytest.mark.parametrize("kind", KINDS)
def test_row_sizes_are_fbgemms(real, kind):
    for dim in range(4, 200, 4):
        for rest in [(1,), (16,), (128, 8)]:
            arguments = (dim, real.SparseType[kind], *rest)
            size = fbgemm.rounded_row_size_in_bytes(*arguments)
            assert size == real.rounded_row_size_in_bytes(*arguments)


@pytest.mark.parametrize("dim", [8, 24, 128, 264])
@pytest.mark.parametrize("kind", KINDS)
def test_rows_have_the_bytes_of_quantize_embs(device, real, quantize_embs, kind, dim):
    values = awkward_values(dim)
    codes, front = quantize_embs(
        values, fbgemm.SparseType[kind], real.SparseType.FP8.default_config()
    )
    row_format = kind.lower().replace("fp", "float")
    recipe = "round_last" if kind == "INT8" else "default"
    ours = rowpool.quantize(values.to(device), row_format, recipe=recipe)
    assert torch.equal(ours.data.cpu(), codes if front is None else torch.cat([front, codes], 1))


@pytest.mark.usefixtures("real")
@pytest.mark.parametrize("dim", [8, 24, 128, 264])
@pytest.mark.parametrize("bits", [8, 4, 2])
def test_rows_have_the_bytes_of_the_fused_operators(device, bits, dim):
    values = awkward_values(dim)
    front = rowpool.quantize(values.to(device), f"int{bits}").data.cpu()
    back = rowpool.quantize(values.to(device), f"int{bits}_back").data.cpu()
    half = torch.ops.fbgemm.FloatToFusedNBitRowwiseQuantizedSBHalf(values, bits)
    assert torch.equal(front, half.roll(4, 1))
    full = torch.ops.fbgemm.FloatToFused8BitRowwiseQuantized(values)
    assert torch.equal(back, full if bits == 8 else half)


@pytest.mark.usefixtures("real")
@pytest.mark.parametrize(("bits", "bias"), [(4, 7), (4, 14), (5, 15), (5, 25), (3, 3), (2, 1)])
def test_float8_has_fbgemms_bytes_and_values(device, bits, bias):
    largest = 2 ** (2**bits - 2 - bias) * (2 - 2 ** (bits - 7))
    row_format, codes = f"float8_e{bits}b{bias}", torch.arange(256).byte().view(16, 16)
    every = torch.ops.fbgemm.HFP8QuantizedToFloat(codes, bits, bias)
    assert torch.equal(
        rowpool.QuantizedRows(codes.to(device), row_format, 16).dequantize().cpu(), every
    )
    values = torch.cat([awkward_values(16), every, (every + every.roll(1, 1)) / 2])
    expected = torch.ops.fbgemm.FloatToHFP8Quantized(values, bits, bias, largest)
    assert torch.equal(rowpool.quantize(values.to(device), row_format).data.cpu(), expected)


def peer_case(seed, **fixed):
    """Keeps clear of FBGEMM's own faults on the CPU. Our reference covers those cases."""
    case = draw_case(seed, shared_tables=seed % 2 == 0, **fixed)
    case.features.sort()  # It takes a table's size from the start of the next feature's.
    if seed % 2 == 0:  # It misplaces the remappings of tables that features share.
        case.remappings = None
    for table, remapping in enumerate(case.remappings or ()):
        if remapping is not None and case.tables[table][2] == "FP8":
            remapping.clamp_(min=0)
    return case


def can_prune(case):
    """Given -1, FBGEMM reads before a remapping's array, and gives up on an FP8 table."""
    return not case.remappings and all(kind != "FP8" for _, _, kind in case.tables)


def compare(case, ours, theirs, batch):
    expected = theirs(*on("cpu", batch))  # It rewrites its inputs.
    actual = ours(*on(ours.current_device, batch))
    assert actual.dtype == expected.dtype
    assert_within_rounding(actual, expected.double(), case.expect(*batch)[1], units=2)


@pytest.mark.parametrize("seed", range(60))
def test_outputs_are_fbgemms(device, real, seed):
    case = peer_case(seed, bounds=["FATAL", "WARNING", "IGNORE", "NONE"][seed // 2 % 4])
    options = {"row_alignment": random.choice([None, 4, 16])}
    ours, theirs = case.build(device, enums=real, **options), case.build("cpu", real, **options)
    compare(case, ours, theirs, case.draw_batch(pruned=can_prune(case)))
    rowpool.check()


@pytest.mark.parametrize("seed", range(12))
def test_hashed_remapping_gives_fbgemms_outputs(device, real, seed):
    case = draw_case(seed, shared_tables=False, remappings=None)
    pruned = can_prune(case)
    case.remappings = [torch.randint(-pruned, rows, (40,)).int() for rows, _, _ in case.tables]
    options = {"use_array_for_index_remapping": False, "pruning_hash_load_factor": 0.7}
    ours, theirs = case.build(device, enums=real, **options), case.build("cpu", real, **options)
    ids, offsets, weights = case.draw_batch(pruned=pruned, bad_ids=True)
    compare(case, ours, theirs, (ids.int(), offsets.int(), weights))


@pytest.mark.parametrize("seed", range(60))
def test_bad_ids_and_offsets_get_fbgemms_repairs(device, real, seed):
    case = peer_case(seed, bounds=["WARNING", "IGNORE"][seed // 2 % 2])
    ours, theirs = case.build(device, enums=real), case.build("cpu", real)
    bad_offsets = seed % 3 == 0
    batch = case.draw_batch(pruned=can_prune(case), bad_ids=True, bad_offsets=bad_offsets)
    compare(case, ours, theirs, batch)
    if not bad_offsets and not case.remappings:  # FBGEMM's second check clears the first's count.
        assert ours.bounds_check_warning.item() == theirs.bounds_check_warning.item()


@pytest.mark.parametrize("seed", range(20))
def test_any_offsets_get_fbgemms_repairs_on_the_cpu(real, seed):
    case = peer_case(seed, pooling=["SUM", "MEAN"][seed // 2 % 2], output="FP32")
    ids, offsets, weights = case.draw_batch(pruned=False)
    offsets[torch.randint(len(offsets), (3,))] = torch.randint(-5, len(ids) + 5, (3,)).to(offsets)
    expected = case.build("cpu", real)(ids.clone(), repaired := offsets.clone(), weights)
    actual = case.build("cpu")(ids, offsets, weights)
    assert_within_rounding(actual, expected.double(), case.expect(ids, repaired, weights)[1])


@pytest.mark.parametrize(
    ("ids", "offsets", "is_bad"),
    [
        ([0, -1, 4], [0, 1, 3], False),
        ([0, 1, 2], [1, 2, 3], False),
        ([0, 5, 2], [0, 1, 3], True),
        ([0, -2, 2], [0, 1, 3], True),
        ([0, 1, 2], [0, 1, 2], True),
        ([0, 1, 2], [0, 4, 3], True),
        ([0, 1, 2], [-1, 1, 3], True),
        ([0, 1, 2], [2, 1, 3], True),
    ],
)
def test_fatal_raises_when_fbgemm_does(device, real, ids, offsets, is_bad):
    case = Case([(5, 8, "INT8")], [0], bounds="FATAL")
    for module in (case.build("cpu", real), case.build(device)):
        try:
            module(torch.tensor(ids), torch.tensor(offsets))
            rowpool.check()
        except RuntimeError:
            assert is_bad
        else:
            assert not is_bad


@pytest.mark.parametrize("seed", range(8))
def test_views_and_storage_are_laid_out_as_fbgemms(device, real, seed):
    case = draw_case(seed, remappings=None)
    options = {"row_alignment": [4, 16][seed % 2], "cacheline_alignment": seed % 4 < 2}
    ours, theirs = case.build(device, **options), case.build("cpu", real, **options)
    rows, stride = theirs.split_embedding_weights(False)[-1][0].shape
    update = torch.randint(256, (2, stride), dtype=torch.uint8)[:rows]
    for module in (ours, theirs):
        module.embedding_inplace_update([len(case.tables) - 1], [[rows - 1, 0][:rows]], [update])
    for mode in range(3):
        views = [module.split_embedding_weights_with_scale_bias(mode) for module in (ours, theirs)]
        torch.testing.assert_close(*views, rtol=0, atol=0, equal_nan=True, check_device=False)
    storage = ours.weights_host if device == "cpu" else ours.weights_dev
    assert torch.equal(storage.cpu(), theirs.weights_host)
    for name in ("weights_physical_offsets", "total_D", "output_dtype", "feature_table_map"):
        assert getattr(ours, name) == getattr(theirs, name)


@pytest.mark.parametrize("seed", range(8))
def test_a_state_dict_goes_both_ways(device, real, seed):
    case = peer_case(seed)
    ours, theirs = case.build(device), case.build("cpu", real)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), check_device=False)
    theirs.load_state_dict(ours.state_dict())
    ours = case.build(device, index_remapping=None)
    ours.load_state_dict(theirs.state_dict())
    compare(case, ours, theirs, case.draw_batch(pruned=False))


def test_a_state_dict_that_lacks_its_hash_table_needs_the_remapping(device, real):
    case = Case([(5, 8, "INT8")], [0], remappings=[torch.tensor([4, 0, 2]).int()])
    theirs = case.build("cpu", real, use_array_for_index_remapping=False)
    ours = case.build(device, index_remapping=None)
    with pytest.raises(RuntimeError, match="call set_index_remappings first"):
        ours.load_state_dict(theirs.state_dict())
    ours.set_index_remappings(case.remappings)
    ours.load_state_dict(theirs.state_dict())
    compare(case, ours, theirs, case.draw_batch(pruned=False))
