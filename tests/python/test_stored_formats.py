"""What Rowpool 0.1 stored must always load, and mean the same."""

import struct
from pathlib import Path

import pytest
import safetensors.torch
import torch

import rowpool
from rowpool.nn import EmbeddingTables, QuantizedTables
from stored_models import BATCH, FORMATS, SHAPES, make_modules, make_trained_modules, make_values
from support import assert_same

FROZEN = Path(__file__).parent / "frozen"
SCALE_AND_BIAS = "003c 00bc"  # 1 and -1, as float16.
# Each format's number in the operators, a row of five, and its bytes.
ROWS = {
    "float32": (1, [-1, 0, 2, 1, 0.5], struct.pack("<5f", -1, 0, 2, 1, 0.5).hex()),
    "float16": (2, [-1, 0, 2, 1, 0.5], "00bc 0000 0040 003c 0038"),
    "bfloat16": (3, [-1, 0, 2, 1, 0.5], "80bf 0000 0040 803f 003f"),
    "float8": (0x070407, [-1, 0, 240, 1, 2**-9], "b8 00 77 38 01"),
    "float8_e5b15": (0x0F0507, [-1, 0, 1.75, 2, 2**-16], "bc 00 3f 40 01"),
    "int8": (8, [-1, 0, 254, 1, 2], f"{SCALE_AND_BIAS} 00 01 ff 02 03"),
    "int4": (9, [-1, 0, 14, 1, 2], f"{SCALE_AND_BIAS} 10 2f 03"),
    "int2": (10, [-1, 0, 2, 1, 2], f"{SCALE_AND_BIAS} b4 03"),
    "int8_back": (11, [-1, 0, 254, 1, 2], "00 01 ff 02 03 0000803f 000080bf"),
    "int4_back": (12, [-1, 0, 14, 1, 2], f"10 2f 03 {SCALE_AND_BIAS}"),
    "int2_back": (13, [-1, 0, 2, 1, 2], f"b4 03 {SCALE_AND_BIAS}"),
}


@pytest.fixture
def frozen():
    return safetensors.torch.load_file(FROZEN / "modules.safetensors")


@pytest.mark.parametrize("name", FORMATS)
def test_a_row_has_its_bytes(device, name):
    code, values, text = ROWS[name]
    values = torch.tensor([values], dtype=torch.float32, device=device)
    data = torch.tensor([list(bytes.fromhex(text))], dtype=torch.uint8, device=device)
    assert_same(rowpool.quantize(values, name).data, data)
    assert_same(rowpool.QuantizedRows(data, name, 5).dequantize(), values)
    assert_same(torch.ops.rowpool.dequantize_rows(data, code, 5, torch.float32), values)


def test_modules_still_write_the_frozen_state(frozen):
    saved = safetensors.torch.load(safetensors.torch.save(make_trained_modules().state_dict()))
    torch.testing.assert_close(saved, frozen)


def test_the_frozen_state_loads_and_trains_on(device, frozen):
    loaded, expected = make_modules().to(device), make_trained_modules().to(device)
    loaded.load_state_dict(frozen)
    assert_same(dict(loaded.cpu().state_dict()), frozen)
    batch = [part.to(device) for part in BATCH]
    for name, module in loaded.to(device).items():
        if isinstance(module, EmbeddingTables) or name == "fbgemm_split":
            for twin in (module, expected[name]):
                twin(*batch).square().sum().backward()
            torch.testing.assert_close(module(*batch), expected[name](*batch))


def test_the_frozen_state_alone_rebuilds_quantized_tables(device, frozen):
    tables = QuantizedTables.from_state_dict(frozen, prefix="quantized.", device=device)
    assert tables.formats == tuple(FORMATS)
    expected = make_trained_modules()["quantized"](*BATCH)
    torch.testing.assert_close(tables(*(part.to(device) for part in BATCH)).cpu(), expected)


@pytest.mark.parametrize(
    "key",
    ["Adam.format_version", "quantized.format_version", "fbgemm_split.rowpool_format_version"],
)
def test_a_later_format_is_refused_by_its_version_alone(frozen, key):
    name, _, own_key = key.partition(".")
    module = make_modules()[name]
    before = {key: value.clone() for key, value in module.state_dict().items()}
    kept = {key.partition(".")[2]: one for key, one in frozen.items() if key.startswith(f"{name}.")}
    for rest in (kept, {"tables.0.novelty": torch.ones(2)}):
        with pytest.raises(RuntimeError, match=f":\n\t{own_key} is 2; this Rowpool reads 1$"):
            module.load_state_dict(rest | {own_key: torch.tensor(2)}, strict=False)
    assert_same(dict(module.state_dict()), before)


def test_frozen_values_load_without_running_code():
    loaded, expected = torch.load(FROZEN / "values.pt", weights_only=True), make_values()
    assert (loaded["rules"], loaded["scalings"]) == (expected["rules"], expected["scalings"])
    assert_same(loaded["rows"].dequantize(), expected["rows"].dequantize())
    assert list(map(type, loaded["rope"])) == list(map(type, expected["rope"]))
    assert_same(loaded["rope"], expected["rope"])
    tables = make_modules()["Adam"]
    tables.as_optimizer().load_state_dict(loaded["rate"])
    assert tables.learning_rate == 0.125


@pytest.mark.parametrize(
    ("make", "layout"),
    [
        (lambda: EmbeddingTables(SHAPES), "1 0 2 3 4 0 2 4 64 2 0 1"),
        (
            lambda: EmbeddingTables(SHAPES, pooling="mean", on_fault="repair", frozen=[1]),
            "1 1 2 3 4 0 2 4 64 2 0 1 1 1",
        ),
        (
            lambda: QuantizedTables.from_tensors(
                map(torch.randn, SHAPES), ["int4", "float8"], remappings=[None, BATCH[0] % 2]
            ),
            "packed 1 0 2 3 4 0 9 16 0 0 2 4 128 459783 16 0 5 2 0 1 0",
        ),
    ],
)
def test_the_layout_in_an_exported_program_keeps_its_meaning(make, layout):
    tables = make().requires_grad_(False)
    assert tables._layout_text == layout

    def run(text):
        remapping = tables._buffers.get("_remapping")
        arguments = (tables.storage, *BATCH, None, torch.float32, 0, False, remapping)
        return torch.ops.rowpool.tables_forward(text, *arguments)

    assert_same(run(layout), tables(*BATCH))
    with pytest.raises((ValueError, RuntimeError), match="version 2"):
        run(layout.replace("1", "2", 1))
