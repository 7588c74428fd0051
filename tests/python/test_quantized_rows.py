"""One quantized table: its bytes, its lookups and its updates."""

import pickle

import pytest
import torch
import torch.nn.functional as F  # noqa: N812
from hypothesis import given
from hypothesis import strategies as st

import rowpool
from quantized_support import FORMATS, INTEGER_FORMATS, peer_sums, prepack, unpack
from rowpool import QuantizedRows, quantize
from support import FLOAT_DTYPES, assert_near, assert_same, make_batch, peak_bytes

SEEDS = st.integers(0, 2**32)
BITS = st.sampled_from([8, 4, 2])


def varied_rows(rows, dim):
    """Of many ranges and centres, and one constant."""
    values = (torch.randn(rows, dim) + torch.randn(rows, 1)) * 10 ** (torch.rand(rows, 1) * 6 - 4)
    values[0] = 0.75
    return values


@given(seed=SEEDS, bits=BITS, quads=st.integers(1, 80))
def test_the_bytes_and_values_are_those_of_pytorch(device, seed, bits, quads):
    torch.manual_seed(seed)
    values = varied_rows(9, 4 * quads)
    packed = prepack(values, bits)
    ours = quantize(values.to(device), f"int{bits}_back")
    assert_same(ours.data, packed)
    torch.testing.assert_close(ours.dequantize().cpu(), unpack(packed, bits))
    if bits < 8:
        assert_same(quantize(values.to(device), f"int{bits}").data, packed.roll(4, dims=1))


@given(seed=SEEDS, bits=BITS, quads=st.integers(1, 80), weighted=st.booleans())
def test_prepacked_rows_are_read_in_place_as_pytorch_reads_them(
    device, seed, bits, quads, weighted
):
    torch.manual_seed(seed)
    packed = prepack(torch.randn(30, 4 * quads), bits)
    data = packed.to(device)
    rows = QuantizedRows(data, f"int{bits}_back")
    assert (rows.shape, rows.data.data_ptr()) == ((30, 4 * quads), data.data_ptr())
    batch = make_batch("cpu", [rows.shape], longest=40, weighted=weighted)
    ids, offsets, weights = batch.to(device)
    options = {"mode": "sum", "per_sample_weights": weights, "include_last_offset": True}
    found = rowpool.embedding_bag(ids, rows, offsets, **options)
    assert_near(found, peer_sums(packed, bits, *batch).double())


@pytest.mark.parametrize("padding", [0, 8])
def test_fbgemm_rows_are_read_in_place(device, padding):
    row = bytes.fromhex("003800BC103254F6") + b"\xff" * padding
    data = torch.tensor([[0] * len(row), list(row)], dtype=torch.uint8, device=device)
    rows, ids = QuantizedRows(data, "int4", 8), torch.tensor([1], device=device)
    assert rowpool.embedding(ids, rows).tolist() == [[-1, -0.5, 0, 0.5, 1, 1.5, 2, 6.5]]
    data[1, 4] = 0x12
    assert rowpool.embedding(ids, rows)[0, :2].tolist() == [0, -0.5]


def test_round_last_rounds_the_scales_of_pytorch_s_bytes(device):
    values = varied_rows(20, 12)
    packed = prepack(values, 8)
    scales = packed[:, 12:].contiguous().view(torch.float32).half().view(torch.uint8)
    found = quantize(values.to(device), "int8", recipe="round_last")
    assert_same(found.data, torch.cat([scales, packed[:, :12]], dim=1))


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        *zip(["float32", "float16", "bfloat16"], FLOAT_DTYPES, strict=True),
        ("float8", torch.float8_e4m3fn),
        ("float8_e5b15", torch.float8_e5m2),
    ],
)
def test_float_formats_round_as_pytorch_does(device, name, dtype):
    values = torch.randn(40, 7) * 9
    rows = quantize(values.to(device), name)
    assert (rows.format, rows.row_bytes) == (name, 7 * dtype.itemsize)
    assert_same(rows.data, values.to(dtype).view(torch.uint8))
    assert_same(rows.dequantize(), values.to(dtype).float())


def test_float8_takes_a_negative_bias_and_has_one_usual_name(device):
    rows = quantize(torch.tensor([[16.0, -24.0]], device=device), "float8_e3b-3")
    assert (rows.format, rows.data.tolist()) == ("float8_e3b-3", [[0x10, 0x98]])
    assert quantize(torch.ones(1, 1), "float8_e4b7").format == "float8"


@given(
    seed=SEEDS,
    name=st.sampled_from(FORMATS),
    dim=st.integers(1, 300),
    alignment=st.sampled_from([1, 16]),
    mode=st.sampled_from(["sum", "mean"]),
    padding_idx=st.sampled_from([None, 2, -1]),
    dtype=st.sampled_from(FLOAT_DTYPES),
)
def test_lookups_read_the_dequantized_rows(
    device, seed, name, dim, alignment, mode, padding_idx, dtype
):
    torch.manual_seed(seed)
    values = torch.randn(7, dim)
    rows = quantize(values, name, row_alignment=alignment, device=device)
    table = rows.dequantize().cpu()
    assert rows.data.stride(0) % alignment == 0
    step = 1 / (2 ** int(name[3]) - 1) if name in INTEGER_FORMATS else 1 / 8
    assert ((table - values).abs() <= values.abs().amax(1, True) * (step + 0.01) + 0.002).all()
    assert_same(rows.dequantize(dtype), table.to(dtype))
    ids = torch.randint(7, (3, 5))
    options = {"padding_idx": padding_idx}
    found = rowpool.embedding(ids.to(device), rows, output_dtype=dtype, **options)
    assert_same(found, table[ids].to(dtype))
    options["mode"] = mode
    found = rowpool.embedding_bag(ids.to(device), rows, output_dtype=dtype, **options)
    assert found.dtype == dtype
    assert_near(found, F.embedding_bag(ids, table.double(), **options))


def test_the_options_for_language_models_and_jagged_ids(device):
    rows = quantize(torch.randn(6, 10, device=device), "int4")
    ids = torch.tensor([0, 3, 7, 8], device=device)
    options = {"vocab_range": (3, 8), "scale": 0.5}
    expected = rowpool.embedding(ids, rows.dequantize(), **options)
    assert_same(rowpool.embedding(ids, rows, **options), expected)
    jagged = torch.nested.nested_tensor_from_jagged(ids % 6, ids.new_tensor([0, 1, 4]))
    assert_same(rowpool.embedding(jagged, rows).values(), rows.dequantize()[ids % 6])
    expected = rowpool.embedding_bag(jagged, rows.dequantize())
    torch.testing.assert_close(rowpool.embedding_bag(jagged, rows), expected)


@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
def test_strided_values_are_not_copied(device, dtype):
    values = torch.randn(128, 4000, device=device).to(dtype).requires_grad_().t()[::2]
    assert peak_bytes(device, lambda: quantize(values, "int2")) < values.nbytes / 4
    assert_same(quantize(values, "int2").data, quantize(values.float().contiguous(), "int2").data)


def test_a_slice_at_the_end_of_wider_rows_is_read_and_written(device):
    wide = torch.full((5, 30), 7, dtype=torch.uint8, device=device)
    values, ids = torch.randn(5, 8, device=device), torch.arange(5, device=device)
    rows = QuantizedRows(wide[:, 18:], "int8", 8)
    rows.replace_rows(ids, values)
    assert_same(rows.dequantize(), quantize(values, "int8").dequantize())
    assert_same(rowpool.embedding(ids, rows), rows.dequantize())
    assert (wide[:, :18] == 7).all()


@pytest.mark.parametrize("name", FORMATS)
def test_update_replaces_chosen_rows_and_the_last_of_equal_ids_counts(device, name):
    values, new = torch.randn(6, 9, device=device), torch.randn(3, 9, device=device)
    rows = quantize(values, name, row_alignment=16)
    rows.replace_rows(torch.tensor([4, 1, 4], device=device), new)
    rows.replace_rows(torch.zeros(0, dtype=torch.int32, device=device), new[:0])
    values[1], values[4] = new[1], new[2]
    assert_same(rows.data, quantize(values, name, row_alignment=16).data)


def test_no_rows_pickling_and_moving(device):
    assert quantize(torch.zeros(0, 4, device=device), "int4").dequantize().shape == (0, 4)
    rows = quantize(torch.randn(3, 5), "int2_back", row_alignment=16)
    twin = pickle.loads(pickle.dumps(rows)).to(device)
    assert (twin.format, twin.shape, twin.device.type) == ("int2_back", (3, 5), device)
    assert_same(twin.dequantize(), rows.dequantize())


@pytest.mark.parametrize("kind", [rowpool.nn.Embedding, rowpool.nn.EmbeddingBag])
def test_the_trainable_modules_refuse_quantized_rows(kind):
    with pytest.raises(TypeError, match="embeddings is QuantizedRows"):
        kind.from_pretrained(quantize(torch.randn(3, 5), "int4"))


def test_torch_load_takes_saved_rows(tmp_path):
    rows = quantize(torch.randn(3, 5), "float8_e5b15")
    torch.save(rows, tmp_path / "rows.pt")
    assert_same(torch.load(tmp_path / "rows.pt", weights_only=True).dequantize(), rows.dequantize())


@pytest.mark.parametrize("source", ["same", "cpu"])
@pytest.mark.parametrize(
    ("value", "cause"),
    [(torch.nan, "holds NaN or inf"), (-torch.inf, "holds NaN or inf"), (-1e9, "is too large")],
)
def test_a_row_that_cannot_be_stored_is_named(device, source, value, cause):
    values = torch.zeros(5000, 1024, device=device if source == "same" else source)  # Two chunks.
    values[4321, 5] = value
    with pytest.raises(ValueError, match=f"row 4321 of values {cause}"):
        quantize(values, "int4", device=device)
    rowpool.check()
    assert not quantize(values[:9], "int4", device=device).dequantize().any()


@pytest.mark.parametrize(
    ("bad_id", "value", "error", "message"),
    [(1, torch.nan, ValueError, "row 0 of the values.* NaN"), (3, 1, IndexError, "id 3 at pos")],
)
def test_a_bad_update_is_reported_and_changes_nothing(device, bad_id, value, error, message):
    rows = quantize(torch.randn(3, 4, device=device), "int8")
    before = rows.data.clone()

    def update():
        values = torch.full((1, 4), float(value), device=device)
        rows.replace_rows(torch.tensor([bad_id], device=device), values)
        rowpool.check()

    with pytest.raises(error, match=message):
        update()
    assert_same(rows.data, before)


def test_a_bad_id_is_reported(device):
    rows = quantize(torch.randn(3, 4, device=device), "int4")
    with pytest.raises(IndexError, match="id 3 at position 1"):
        (rowpool.embedding(torch.tensor([0, 3], device=device), rows), rowpool.check())


def bag(rows, ids, **options):
    return rowpool.embedding_bag(ids[None], rows, **options)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda r, i: rowpool.embedding(i, r, max_norm=1), ValueError, "max_norm is set"),
        (lambda r, i: rowpool.embedding(i, r, sparse=True), ValueError, "sparse is set"),
        (lambda r, i: bag(r, i, scale_grad_by_freq=True), ValueError, "scale_grad_by_freq is set"),
        (lambda r, i: bag(r, i, mode="max"), ValueError, "mode is 'max'"),
        (lambda r, i: bag(r, i, output_dtype=torch.double), RuntimeError, "output_dtype is"),
        (lambda r, i: bag(r.dequantize(), i, output_dtype=torch.half), ValueError, "only for Quan"),
        (
            lambda r, i: bag(r, i, mode="sum", per_sample_weights=(i[None] / 2).requires_grad_()),
            ValueError,
            "per_sample_weights requires grad",
        ),
        (lambda r, _: rowpool.embedding([0], r), TypeError, "input is of type list"),
        (lambda r, _: r.dequantize(torch.int8), TypeError, "dtype is torch.int8"),
        (
            lambda r, i: r.replace_rows(i, r.dequantize()),
            ValueError,
            r"\[3, 8\]; it must be \[2, 8\]",
        ),
        (lambda r, i: r.replace_rows(i / 2, r.dequantize()), TypeError, "ids is torch.float32"),
        (lambda r, _: QuantizedRows(r.data, "int4"), TypeError, "dim is missing"),
        (lambda r, _: QuantizedRows(r.data, "int4", 9), ValueError, "8 bytes.*dim 9 have 9"),
        (lambda r, _: QuantizedRows(r.data, "int4_back", 4), ValueError, "8 bytes.*dim 4 have 6"),
        (lambda r, _: QuantizedRows(r.data, "int8_back"), ValueError, "rows of 8 bytes"),
        (lambda r, _: QuantizedRows(r.data.char(), "int4", 8), TypeError, "data is torch.int8"),
        (lambda r, _: QuantizedRows(r.data[0], "int4", 8), ValueError, r"data has shape \[8\]"),
        (
            lambda r, i: rowpool.embedding(i, QuantizedRows(r.data.t(), "float8", 3)),
            ValueError,
            r"data has strides \(1, 8\)",
        ),
        (lambda r, _: quantize(r.dequantize(), "int3"), ValueError, "format is 'int3'"),
        (lambda r, _: quantize(r.dequantize(), "float8_e8b7"), ValueError, "1 to 7 exponent"),
        (lambda r, _: quantize(r.dequantize(), torch.int8), TypeError, "format is torch.int8"),
        (lambda r, _: quantize(r.dequantize().double(), "int4"), TypeError, "is torch.float64"),
        (lambda r, _: quantize(r.dequantize()[0], "int4"), ValueError, r"values has shape \[8\]"),
        (lambda r, _: quantize(r.dequantize()[:, :0], "int4"), ValueError, "dim is 0"),
        (lambda r, _: quantize(r.dequantize(), "int4", recipe="round_last"), ValueError, "recipe"),
        (lambda r, _: quantize(r.dequantize(), "int4", row_alignment=3), ValueError, "alignment"),
    ],
)
def test_wrong_arguments_are_named(device, call, error, message):
    rows = quantize(torch.randn(3, 8, device=device), "int4")
    with pytest.raises(error, match=message):
        call(rows, torch.tensor([0, 1], device=device))
