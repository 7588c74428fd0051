"""The state_dict of QuantizedTables."""

import io

import pytest
import safetensors.torch
import torch
from torch.distributed.checkpoint.state_dict import get_model_state_dict, set_model_state_dict

from quantized_support import MIXED, make_quantized, make_remapping
from rowpool.nn import QuantizedTables
from support import SHAPES, assert_same, make_batch, make_tables


def make_pruned(device, **options):
    return make_quantized(device, remappings=[None, make_remapping(9, 7), None], **options)


def version_1():
    """Never change this: files hold it."""
    rows = [list(bytes.fromhex("003800BC103254F6"))]
    return {
        "format_version": torch.tensor(1),
        "shapes": torch.tensor([[1, 8], [2, 1]]),
        "formats": torch.tensor([[9, 0, 0], [7, 5, 15]]),
        "feature_tables": torch.tensor([1, 0]),
        "pooling": torch.tensor(1),
        "output_dtype": torch.tensor(2),
        "remapping_sizes": torch.tensor([0, 3]),
        "tables.0.packed_rows": torch.tensor(rows, dtype=torch.uint8),
        "tables.1.packed_rows": torch.tensor([[0x3C], [0x44]], dtype=torch.uint8),
        "tables.1.remapping": torch.tensor([1, -1, 0], dtype=torch.int32),
    }


def test_version_1_is_read_and_written(device):
    tables = QuantizedTables.from_state_dict(version_1(), device=device)
    assert tables.formats == ("int4", "float8_e5b15")
    ids, offsets = (torch.tensor(part, device=device) for part in ([0, 1, 0], [0, 2, 3]))
    expected = torch.tensor([[2, -1, -0.5, 0, 0.5, 1, 1.5, 2, 6.5]], dtype=torch.float16)
    assert_same(tables(ids, offsets), expected)
    assert_same(dict(tables.state_dict()), version_1())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.uint8])
def test_a_safetensors_file_alone_rebuilds_the_module(device, dtype, tmp_path):
    options = {"feature_tables": [2, 1, 1], "pooling": "mean", "output_dtype": dtype}
    tables, path = make_pruned(device, **options), tmp_path / "tables.safetensors"
    safetensors.torch.save_file(tables.state_dict(), path)
    twin = QuantizedTables.from_state_dict(safetensors.torch.load_file(path, device=device))
    batch = make_batch(device, [SHAPES[2], (9, 5), (9, 5)])
    assert_same(twin(*batch), tables(*batch))
    assert_same(twin.storage, tables.storage)


def test_the_stored_form_depends_on_neither_device_nor_alignment(device):
    state = make_pruned("cpu", row_alignment=1, table_alignment=1).state_dict()
    twin = QuantizedTables.from_state_dict(state, row_alignment=256, device=device)
    assert twin.padded_rows(0).size(1) == 256
    assert safetensors.torch.save(twin.state_dict()) == safetensors.torch.save(state)
    for tensor in twin.state_dict().values():  # torch.save stores whole buffers.
        assert (tensor.is_cpu, tensor.untyped_storage().nbytes()) == (True, tensor.nbytes)


def test_a_model_s_state_loads_in_place_and_by_prefix(device):
    source = torch.nn.ModuleDict({"sparse": make_pruned(device), "top": torch.nn.Linear(2, 2)})
    target = torch.nn.ModuleDict({"sparse": make_quantized(device), "top": torch.nn.Linear(2, 2)})
    file, address = io.BytesIO(), target.sparse.storage.data_ptr()
    torch.save(source.state_dict(), file)
    state = torch.load(io.BytesIO(file.getvalue()))
    target.load_state_dict(state)
    assert target.sparse.storage.data_ptr() == address
    assert_same(target.state_dict(), source.state_dict())
    alone = QuantizedTables.from_state_dict(state, prefix="sparse.")
    assert_same(alone.state_dict(), source.sparse.state_dict())
    assert target.load_state_dict({}, strict=False).missing_keys[0] == "sparse.format_version"


def test_distributed_checkpoint_follows_the_keys(device):
    source, target = make_pruned(device), make_pruned(device)
    set_model_state_dict(target, get_model_state_dict(source))
    assert_same(target.state_dict(), source.state_dict())


def test_a_meta_module_loads_only_by_assignment():
    state, empty = make_pruned("cpu").state_dict(), QuantizedTables(SHAPES, MIXED, device="meta")
    with pytest.raises(RuntimeError, match="on the meta device: call to_empty"):
        empty.load_state_dict(state)
    empty.load_state_dict(state, assign=True)
    assert_same(empty.state_dict(), state)


def assert_refused(device, state, message, alone=True):
    tables = QuantizedTables.from_state_dict(version_1(), device=device)
    tables.storage.fill_(1)
    tables.set_remappings(None)
    before = tables.state_dict()
    with pytest.raises(RuntimeError, match=message):
        tables.load_state_dict(state, strict=False)
    assert_same(tables.state_dict(), before)
    if alone:
        with pytest.raises(ValueError, match=message):
            QuantizedTables.from_state_dict(state, device=device)


@pytest.mark.parametrize("key", version_1())
def test_every_missing_cut_or_retyped_key_is_named(device, key):
    state = version_1()
    value = state.pop(key)
    assert_refused(device, state, f"{key} is missing")
    cut = value[..., :0] if value.dim() else value[None]
    for wrong in (cut, value.float(), value.to("meta"), value.tolist()):
        assert_refused(device, state | {key: wrong}, f"{key} is ")


def byte_rows(*shape):
    return torch.zeros(1, dtype=torch.uint8).expand(shape)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": 2, "novelty": 0}, "format_version is 2; this Rowpool reads 1"),
        ({"tables.2.packed_rows": 0}, "tables.2.packed_rows is unexpected"),
        ({"remapping_sizes": [0, 0]}, "tables.1.remapping is unexpected"),
        ({"remapping_sizes": [0, 2**60]}, "tables.1.remapping is .* by remapping_sizes"),
        ({"shapes": [[2**62, 2**62], [2, 1]]}, "tables.0.packed_rows is .* by shapes"),
        ({"shapes": torch.ones(1, dtype=torch.int64).expand(2**40, 2)}, "shapes is .* 1048576"),
        (
            {"shapes": [[2**31, 1016], [2, 1]], "tables.0.packed_rows": byte_rows(2**31, 512)},
            "tables.0.packed_rows is .* holds 1 bytes",
        ),
        ({"shapes": [[1, 8], [2, 0]], "tables.1.packed_rows": byte_rows(2, 0)}, r"shapes\[1\] is"),
        ({"formats": [[14, 0, 0], [7, 5, 15]]}, r"formats\[0\] is"),
        ({"formats": [[9, 4, 7], [7, 5, 15]]}, r"formats\[0\] is"),
        ({"formats": [[9, 0, 0], [7, 2**40, 15]]}, r"formats\[1\] is"),
        ({"feature_tables": [1, 2**40]}, r"feature_tables\[1\] is 1099511627776"),
        ({"pooling": 3}, "pooling is 3"),
        ({"output_dtype": 6}, "output_dtype is 6"),
        ({"tables.1.remapping": torch.tensor([1, 2, 0]).int()}, r"tables.1.remapping\[1\] is 2"),
    ],
)
def test_state_that_contradicts_itself_is_named(device, changes, message):
    changes = {key: torch.as_tensor(value) for key, value in changes.items()}
    assert_refused(device, version_1() | changes, message)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"formats": [[12, 0, 0], [7, 5, 15]]}, r"formats\[0\] is int4_back, but .* int4"),
        ({"formats": [[9, 0, 0], [7, 4, 7]]}, r"formats\[1\] is float8, but .* float8_e5b15"),
        ({"shapes": [[1, 7], [2, 1]]}, r"shapes\[0\] is \(1, 7\), but .* \(1, 8\)"),
        ({"feature_tables": [1, 0, 0]}, r"feature_tables\[2\] is 0, but .* absent"),
        ({"pooling": 0}, "pooling is sum, but .* mean"),
        ({"output_dtype": 1}, "output_dtype is torch.float32, but"),
    ],
)
def test_state_of_other_tables_with_the_same_bytes_is_named(device, changes, message):
    state = version_1() | {key: torch.tensor(value) for key, value in changes.items()}
    assert_refused(device, state, message, alone=False)


def test_the_state_of_trained_tables_is_refused(device):
    assert_refused(device, make_tables(device).state_dict(), "shapes is missing")


def test_the_state_s_settings_cannot_be_overridden():
    with pytest.raises(TypeError, match="pooling is given, but it comes from the state"):
        QuantizedTables.from_state_dict(version_1(), pooling="sum")
