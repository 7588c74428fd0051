"""QuantizedTables: how it is made, its results, its faults and its moves."""

import copy
import pickle
import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tqdm import tqdm

import rowpool
from quantized_support import (
    FORMATS,
    MIXED,
    make_quantized,
    make_remapping,
    make_values,
    peer_sums,
    prepack,
)
from rowpool import QuantizedRows, quantize
from rowpool.nn import EmbeddingTables, QuantizedTables
from support import (
    FLOAT_DTYPES,
    SHAPES,
    Batch,
    assert_near,
    assert_same,
    make_batch,
    make_tables,
    peak_bytes,
)

SEEDS = st.integers(0, 2**32)


@given(
    seed=SEEDS,
    specs=st.lists(
        st.tuples(st.sampled_from([8, 4, 2]), st.integers(1, 70), st.booleans(), st.booleans()),
        min_size=1,
        max_size=4,
    ),
    weighted=st.booleans(),
    alignment=st.sampled_from([1, 16]),
)
def test_sums_are_those_of_pytorch_s_quantized_bags(device, seed, specs, weighted, alignment):
    torch.manual_seed(seed)
    values = make_values([(20, 4 * quads) for _, quads, _, _ in specs])
    formats = [f"int{bits}{'' if front and bits < 8 else '_back'}" for bits, _, front, _ in specs]
    remappings = [make_remapping(35, 20) if pruned else None for *_, pruned in specs]
    options = {"remappings": remappings, "row_alignment": alignment, "device": device}
    tables = QuantizedTables.from_tensors(values, formats, **options)
    id_ranges = [(20 if remapping is None else 35, 0) for remapping in remappings]
    batch = make_batch("cpu", id_ranges, 5, longest=30, weighted=weighted)
    expected = []
    for table, (bits, *_) in enumerate(specs):
        offsets = batch.offsets[5 * table : 5 * table + 6]
        span = slice(offsets[0], offsets[-1])
        bags = (batch.ids[span], offsets - offsets[0], batch.weights[span] if weighted else None)
        expected.append(peer_sums(prepack(values[table], bits), bits, *bags, remappings[table]))
    assert_near(tables(*batch.to(device)), torch.cat(expected, dim=1).double())


@given(
    seed=SEEDS,
    formats=st.lists(st.sampled_from(FORMATS), min_size=3, max_size=3),
    dims=st.lists(st.integers(1, 300), min_size=3, max_size=3),
    features=st.lists(st.integers(0, 2), min_size=1, max_size=4),
    pooling=st.sampled_from(["sum", "mean", "none"]),
    weighted=st.booleans(),
    dtype=st.sampled_from(FLOAT_DTYPES),
    alignments=st.sampled_from([(1, 1), (16, 128), (4, 2)]),
)
def test_results_are_those_of_the_dequantized_tables(
    device, seed, formats, dims, features, pooling, weighted, dtype, alignments
):
    torch.manual_seed(seed)
    shapes = [(11, dims[0] if pooling == "none" else dim) for dim in dims]
    options = {"feature_tables": features, "pooling": pooling}
    aligned = dict(zip(["row_alignment", "table_alignment"], alignments, strict=True))
    tables = make_quantized(device, shapes, formats, output_dtype=dtype, **options, **aligned)
    twin = EmbeddingTables(shapes, **options).requires_grad_(False)
    for table in range(3):
        twin.weight(table).copy_(tables.dequantize(table))
    weighted = weighted and pooling != "none"
    batch = make_batch("cpu", [(11, 0)] * len(features), weighted=weighted, pruned=True)
    found = tables(*batch.to(device))
    assert (found.dtype, found.size(1)) == (dtype, tables.output_dim)
    assert_near(found, twin(*batch).double())


@pytest.mark.parametrize(("pooling", "columns"), [("sum", 32), ("none", 16)])
def test_a_uint8_output_holds_each_result_as_prepacked_bytes(device, pooling, columns):
    shapes = [(9, 8), (5, 8)]
    tables = make_quantized(device, shapes, "float16", pooling=pooling)
    batch = make_batch(device, shapes, longest=2)  # No order of summing changes these.
    results = tables(*batch).cpu().split(8, dim=1)
    tables.output_dtype = torch.uint8
    assert tables.output_dim == columns
    assert_same(tables(*batch), torch.cat([prepack(r.contiguous(), 8) for r in results], dim=1))


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16])
def test_weights_may_be_of_any_float_type(device, dtype):
    tables = make_quantized(device)
    ids, offsets, weights = make_batch(device, weighted=True)
    weights = weights.to(dtype).requires_grad_()
    with torch.no_grad():
        assert_same(tables(ids, offsets, weights), tables(ids, offsets, weights.float()))


def test_trained_tables_are_quantized_with_their_settings(device):
    options = {"feature_tables": [2, 0, 0], "pooling": "mean", "output_dtype": torch.float16}
    trained = make_tables(device, dtype=torch.bfloat16, **options)
    tables = QuantizedTables.from_tables(trained, MIXED)
    assert (tables.shapes, tables.formats) == (tuple(SHAPES), tuple(MIXED))
    assert (tables.feature_tables, tables.pooling) == ((2, 0, 0), "mean")
    assert (tables.output_dtype, tables.storage.device.type) == (torch.float16, device)
    for table, name in enumerate(MIXED):
        assert_same(tables.rows(table).data, quantize(trained.weight(table), name).data)
    assert QuantizedTables.from_tables(trained, "int8", pooling="sum").pooling == "sum"


@pytest.mark.parametrize("container", [list, iter])
@pytest.mark.parametrize("source", ["same", "cpu"])
def test_every_way_of_making_them_gives_the_same_bytes(device, container, source):
    values = [part.to(device if source == "same" else source) for part in make_values()]
    formats, recipes = ["int8", "float16", "int2"], ["round_last", "default", "default"]
    rows = [
        quantize(part, name, recipe=recipe, row_alignment=64)
        for part, name, recipe in zip(values, formats, recipes, strict=True)
    ]
    expected = QuantizedTables(SHAPES, formats, device=device)
    for table, part in enumerate(rows):
        expected.rows(table).data.copy_(part.data[:, : part.row_bytes])
    target = {} if source == "same" else {"device": device}
    for tables in (
        QuantizedTables.from_rows(container(rows), **target),
        QuantizedTables.from_tensors(container(values), formats, recipe="round_last", **target),
    ):
        assert tables.storage.device.type == device
        assert_same(tables.storage, expected.storage)


def test_rows_and_tables_are_aligned_and_start_as_zeros(device):
    shapes, formats = [(3, 9), (2, 5)], ["int4", "float32"]
    tables = QuantizedTables(shapes, formats, device=device)
    assert [tables.padded_rows(t).shape for t in (0, 1)] == [(3, 16), (2, 32)]
    assert (tables.padded_rows(1).storage_offset(), tables.nbytes) == (128, 256)
    assert not tables(*make_batch(device, shapes)).any()
    tight = QuantizedTables(shapes, formats, row_alignment=1, table_alignment=1, device=device)
    assert (tight.padded_rows(1).storage_offset(), tight.nbytes) == (28, 68)
    tight.set_remappings([None, torch.tensor([1, 0, -1])])
    assert tight.nbytes == 80


MEASURE_PEAK = """
import sys, torch
from rowpool.nn import QuantizedTables

def peak():
    lines = (line.split() for line in open("/proc/self/status"))
    return next(int(words[1]) * 1024 for words in lines if words[0] == "VmHWM:")

QuantizedTables.from_tensors(iter([torch.ones(9, 9)]), "float32")
row = torch.ones(1, 1024)
tensors = (row.repeat(9000, 1) for _ in range(10))
before = peak()
tables = QuantizedTables.from_tensors(
    tensors if sys.argv[1] == "iterator" else [row.expand(9000, -1)] * 10, "float32"
)
print((peak() - before) / tables.nbytes)
"""


@pytest.mark.parametrize("container", ["iterator", "list"])
def test_host_memory_peaks_near_the_result(container):
    ratio = subprocess.check_output([sys.executable, "-c", MEASURE_PEAK, container], text=True)
    assert 0.9 < float(ratio) < 1.3


@pytest.mark.parametrize("container", [list, iter])
def test_gpu_memory_peaks_near_the_result(cuda, container):
    values = [torch.randn(2**17, 256)] * 3  # Each is larger than the result.
    made = []
    peak = peak_bytes(
        cuda,
        lambda: made.append(QuantizedTables.from_tensors(container(values), "int4", device=cuda)),
    )
    assert peak < made[0].nbytes + 20 * 2**20
    assert_same(made[0].rows(2).data, quantize(values[2], "int4").data)


@pytest.mark.parametrize("container", [list, iter])
def test_a_row_that_cannot_be_stored_is_named_with_its_table(device, container):
    values = make_values()
    values[2][123, 4] = torch.inf
    with pytest.raises(ValueError, match="row 123 of table 2 holds NaN or infinity"):
        QuantizedTables.from_tensors(container(values), "int4", device=device)


def test_updates_follow_the_remapping(device):
    values, new = make_values([(2, 6), (3, 6)]), torch.randn(3, 6)
    remappings = [torch.tensor([0]), torch.tensor([2, -1, 0, 2])]
    tables = QuantizedTables.from_tensors(values, "int4", remappings=remappings, device=device)
    tables.replace_rows(-1, torch.tensor([0, 1, 3], device=device), new.to(device))
    values[1][2] = new[2]
    assert_same(tables.storage, QuantizedTables.from_tensors(values, "int4").storage)


@pytest.mark.parametrize(
    ("bad_id", "value", "error", "message"),
    [
        (1, torch.nan, ValueError, "row 0 of the values (for table 1 )?holds NaN"),
        (7, 1.0, IndexError, "id 7 at position 0 is out of range for (table 1|the table)"),
    ],
)
def test_a_bad_update_is_reported_and_changes_nothing(device, bad_id, value, error, message):
    tables, batch = make_quantized(device), make_batch(device)
    before = tables.storage.clone()

    def update_and_look_up():
        ids = torch.tensor([bad_id], device=device)
        tables.replace_rows(1, ids, torch.full((1, 5), value, device=device))
        assert_same(tables.storage, before)  # It also waits.
        tables(*batch)

    with pytest.raises(error, match=message):
        update_and_look_up()
    assert_same(tables.storage, before)


def test_remappings_are_replaced_in_place_or_resized(device):
    tables = make_quantized(device, [(3, 2), (3, 2)], "int8", pooling="none")
    batch = Batch(torch.tensor([0, 1, 0, 1]), torch.tensor([0, 2, 4])).to(device)
    rows = torch.cat([tables.dequantize(0), tables.dequantize(1), torch.zeros(1, 2, device=device)])
    tables.set_remappings([torch.tensor([2, -1]), torch.tensor([1, 0])])
    assert_same(tables(*batch), rows[[2, 6, 4, 3]])
    address = tables.remapping(0).data_ptr()
    tables.set_remappings([tables.remapping(1), tables.remapping(0)])
    assert tables.remapping(0).data_ptr() == address
    assert_same(tables(*batch), rows[[1, 0, 5, 6]])
    with pytest.raises(ValueError, match=r"remappings\[1\]\[1\] is 3; .* up to 2"):
        tables.set_remappings([torch.tensor([0, 0]), torch.tensor([0, 3])])
    assert_same(tables(*batch), rows[[1, 0, 5, 6]])
    tables.set_remappings([None, torch.tensor([2, 2, 2])])
    assert_same(tables(*batch), rows[[0, 1, 5, 5]])
    tables.set_remappings(None)
    assert_same(tables(*batch), rows[[0, 1, 3, 4]])


def test_a_bad_id_is_raised_once(device):
    tables, good = make_quantized(device), make_batch(device)
    bad = Batch(torch.tensor([7]), torch.tensor([0, 0, 1, 1])).to(device)

    def look_up_twice():
        tables(*bad).cpu()
        tables(*good)

    with pytest.raises(IndexError, match="id 7 at position 0 is out of range for table 1"):
        look_up_twice()
    assert tables(*good).isfinite().all()
    assert tables.fault_count == 0


@pytest.mark.parametrize("capturing", [False, True])
def test_the_operator_polls_for_a_past_fault(monkeypatch, capturing):
    """A GPU's route, on the CPU, whose repairs are its only recorded faults."""
    monkeypatch.setattr(rowpool._faults, "is_capturing", lambda: capturing)
    tables, good = make_quantized("cpu", on_fault="repair"), make_batch("cpu")
    expected = tables(*good)
    tables(torch.tensor([7]), torch.tensor([0, 0, 1, 1]))
    tables._faults.polls = True
    if not capturing:
        with pytest.raises(IndexError, match="earlier lookup on the GPU, id 7"):
            tables(*good)
    assert_same(tables(*good), expected)
    assert tables.fault_count == int(capturing)


def test_a_gpu_can_only_count_bad_ids(cuda):
    tables = make_quantized(cuda, on_fault="count")
    bad = Batch(torch.tensor([7]), torch.tensor([0, 0, 1, 1])).to(cuda)
    for calls in (1, 2):
        assert not tables(*bad).any()
        assert tables.fault_count == calls
    rowpool.check()


def test_repairs_are_made_and_counted_on_every_device(device):
    tables = make_quantized(device, on_fault="repair")
    good = Batch(torch.tensor([4, 0, 9]), torch.tensor([0, 1, 2, 3])).to(device)
    expected = tables(*good)
    bad_ids = torch.tensor([4, 7, 9], device=device)
    assert_same(tables(bad_ids, good.offsets), expected)
    assert_same(tables(good.ids, good.offsets.clamp(max=2)), expected)
    rowpool.check()
    assert (tables.fault_count, bad_ids.tolist()) == (2, [4, 7, 9])
    count, message = tables.take_faults()
    assert (count, message[:18]) == (2, "id 7 at position 1")
    assert tables.take_faults() == (0, "")


def test_a_short_last_offset_is_named(device):
    tables = make_quantized(device, on_fault="repair")
    tables(*Batch(torch.tensor([4, 0, 9]), torch.tensor([0, 1, 2, 2])).to(device)).cpu()
    message = "offset 2 at position 3 is bad: the last offset must be the number of ids, 3"
    assert tables.take_faults() == (1, message)


def test_casts_change_only_the_output(device):
    tables = make_quantized(device, remappings=[make_remapping(50, 50), None, None])
    batch, before = make_batch(device), tables.storage.clone()
    expected = tables(*batch)
    assert_same(tables.half()(*batch), expected.half())
    assert_same(tables.to(torch.bfloat16)(*batch), expected.bfloat16())
    for dtype in (torch.float16, torch.uint8, torch.int32):
        with pytest.raises(TypeError, match=r"Module\.type would cast"):
            tables.type(dtype)
    with pytest.raises(TypeError, match=r"output_dtype is torch\.float64"):
        tables.double()
    assert_same(tables.float()(*batch), expected)
    assert_same(tables.storage, before)
    tables.output_dtype = torch.uint8
    assert tables.half().output_dtype == torch.uint8


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_copies_are_independent_and_move(device, clone):
    tables = make_quantized("cpu", remappings=[make_remapping(50, 50), None, None])
    batch = make_batch("cpu")
    twin, expected = clone(tables).to(device), tables(*batch)
    tables.storage.zero_()
    tables.set_remappings(None)
    assert_near(twin(*batch.to(device)), expected.double())


def test_inference_mode(device):
    tables, batch = make_quantized(device), make_batch(device)
    with torch.inference_mode():
        twin = QuantizedTables.from_rows(tables.rows(table) for table in range(3))
        for module in (tables, twin):
            module.replace_rows(1, batch.ids.new_tensor([2]), torch.ones(1, 5, device=device))
        inside = tables(*batch)
    assert_same(twin(*batch), inside)
    assert twin.dequantize(1)[2].tolist() == [1] * 5


def test_meta_tables_take_no_memory_and_keep_their_remappings(device):
    remappings = [torch.tensor([5, -1]), None]
    huge = QuantizedTables([(2**31, 512), (4, 8)], "int4", remappings=remappings, device="meta")
    assert huge.nbytes > 2**39
    assert huge(*make_batch("meta", [(2, 0)] * 2)).shape == (6, 520)
    with torch.device("meta"):
        small = QuantizedTables([(6, 4), (4, 8)], "int4", remappings=remappings)
    found = small.to_empty(device=device).remapping(0)
    assert (found.tolist(), found.device.type) == ([5, -1], device)


@pytest.mark.parametrize("via", ["cpu", "meta"])
def test_to_empty_keeps_the_remappings_of_real_tables(device, via):
    remapping = make_remapping(5000, 50)
    tables = make_quantized("cpu", remappings=[remapping, None, None])
    found = tables.to(via).to_empty(device=device).remapping(0)
    assert (found.tolist(), found.device.type) == (remapping.tolist(), device)


def test_an_iterator_with_a_length_is_read_once(device):
    values = [table.to(device) for table in make_values()]
    once = QuantizedTables.from_tensors(tqdm(iter(values), total=3, disable=True), MIXED)
    assert_same(once.storage, QuantizedTables.from_tensors(values, MIXED).storage)


@pytest.mark.parametrize("option", ["poolng", "pooling", "row_alignment", "output_dtype"])
def test_a_wrong_option_costs_an_iterator_no_table(option):
    tensors = iter(make_values())
    with pytest.raises((TypeError, ValueError), match=option):
        QuantizedTables.from_tensors(tensors, MIXED, **{option: 3})
    assert len(list(tensors)) == 3


def test_making_tables_does_not_import_the_compiler():
    """That takes seconds."""
    code = (
        "import sys, torch, rowpool; Tables = rowpool.nn.QuantizedTables;"
        "tables = Tables.from_tensors([torch.ones(2, 4)], 'int4');"
        "Tables.from_state_dict(tables.state_dict()); sys.exit('sympy' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"shapes": []}, ValueError, "shapes is empty"),
        ({"shapes": [(2**40, 4)]}, ValueError, "rows is 1099511627776; the limit"),
        ({"shapes": [(3, 4), (3, 0)]}, ValueError, "table 1: dim is 0"),
        ({"formats": ["int4"]}, ValueError, "1 formats, but 3 tables"),
        ({"formats": ["int4", "fp8", "int4"]}, ValueError, r"formats\[1\] is 'fp8'"),
        ({"formats": torch.int8}, TypeError, "formats is torch.int8"),
        ({"feature_tables": [3]}, ValueError, r"feature_tables\[0\] is 3"),
        ({"output_dtype": torch.int8}, TypeError, "output_dtype is torch.int8"),
        ({"row_alignment": 0}, ValueError, "row_alignment is 0"),
        ({"table_alignment": 100}, ValueError, "table_alignment is 100"),
        ({"on_fault": "ignore"}, ValueError, "on_fault is 'ignore'"),
        ({"remappings": [None]}, ValueError, "1 remappings, but 3 tables"),
        ({"remappings": [None, [0], None]}, TypeError, r"remappings\[1\] is of type list"),
        ({"remappings": [torch.tensor([0, -2])] * 3}, ValueError, r"remappings\[0\]\[1\] is -2"),
        ({"remappings": [torch.tensor([2**32])] * 3}, ValueError, "is 4294967296"),
        ({"remappings": [torch.zeros(0).int()] * 3}, ValueError, "not empty"),
    ],
)
def test_wrong_options_are_named(device, options, error, message):
    with pytest.raises(error, match=message):
        QuantizedTables(**{"shapes": SHAPES, "formats": "int4", "device": device} | options)


def from_iterator(count, formats, **options):
    return QuantizedTables.from_tensors(iter(make_values()[:count]), formats, **options)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda t, b: t([1], b.offsets), TypeError, "ids is of type list"),
        (lambda t, b: t(b.ids, None), TypeError, "offsets is of type NoneType"),
        (lambda t, b: t(b.ids.float(), b.offsets), TypeError, "ids is torch.float32"),
        (lambda t, b: t(b.ids, b.offsets[:3]), ValueError, "offsets has 3 elements.*3 features"),
        (lambda t, b: t(b.ids.to("meta"), b.offsets), ValueError, "ids is on meta"),
        (lambda t, b: t(*b[:2], b.ids), TypeError, "per_sample_weights is torch.int64"),
        (lambda t, b: t(*b[:2], [1.0]), TypeError, "per_sample_weights is of type list"),
        (lambda t, b: t(*b[:2], (b.ids / 2).requires_grad_()), ValueError, "weights requires grad"),
        (lambda t, _: t.rows(3), IndexError, "table is 3; there are 3"),
        (lambda t, _: t.from_tables(t, "int4"), TypeError, "not EmbeddingTables"),
        (lambda t, _: t.from_state_dict("a.pt"), TypeError, "state is of type str"),
        (lambda t, _: t.from_rows([t.storage]), TypeError, r"rows\[0\] is of type Tensor"),
        (lambda t, _: t.from_tensors([t.storage], "int4"), TypeError, "table 0 is torch.uint8"),
        (lambda *_: from_iterator(0, "int4"), ValueError, "shapes is empty"),
        (lambda *_: from_iterator(2, MIXED), ValueError, "3 formats, but 2 tables"),
        (lambda *_: from_iterator(3, MIXED[:2]), ValueError, "2 formats, but more tables"),
        (lambda *_: from_iterator(3, MIXED, recipe="round_last"), ValueError, "only 'int8' rows"),
    ],
)
def test_wrong_arguments_are_named(device, call, error, message):
    with pytest.raises(error, match=message):
        call(make_quantized(device), make_batch(device))


def test_views_are_live(device):
    tables = make_quantized(device)
    rows = tables.rows(1)
    assert isinstance(rows, QuantizedRows)
    tables.padded_rows(1)[3] = 0x38
    assert rows.dequantize()[3].tolist() == [1] * 5


def test_without_pooling_zeros_follow_a_narrower_row(device):
    values = [torch.ones(3, 2, device=device), torch.ones(3, 4, device=device)]
    tables = QuantizedTables.from_tensors(values, "int8", pooling="none")
    batch = torch.tensor([1, 2], device=device), torch.tensor([0, 1, 2], device=device)
    assert tables(*batch).tolist() == [[1, 1, 0, 0], [1, 1, 1, 1]]
    tables.output_dtype = torch.uint8
    with pytest.raises(ValueError, match="without pooling one dim"):
        tables(*batch)
