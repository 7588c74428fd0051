"""The inference module's state_dict. It has FBGEMM's keys, so like FBGEMM's it has no weights."""

from functools import partial
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from rowpool.compat.fbgemm._options import Spec
from rowpool.nn import QuantizedTables

_CPU = torch.device("cpu")
# How FBGEMM's keys begin. Those of its caches are passed over.
_KEY_STEMS = (
    "D_offsets", "rows_per_table", "weights_tys", "bounds_check_warning", "index_remapping",
    "original_rows_per_table", "table_wise_cache_miss", "lxu_", "cache_", "total_cache_hash_size",
)  # fmt: skip


class WithoutState:
    """For tables whose owner speaks for them in a state_dict."""

    def _save_to_state_dict(self, *_arguments: Any) -> None:
        """Saves nothing."""

    def _load_from_state_dict(self, *_arguments: Any) -> None:
        """Loads nothing."""


def is_fbgemms_key(key: str) -> bool:
    return "." not in key and key.startswith(_KEY_STEMS)


def describe_shapes(
    tables: QuantizedTables, specs: list[Spec], device: torch.device
) -> dict[str, Tensor]:
    features = [specs[table] for table in tables.feature_tables]
    tensor = partial(torch.tensor, device=device)
    return {
        "D_offsets": tensor([0, *accumulate(spec.dim for spec in features)], dtype=torch.int32),
        "rows_per_table": tensor([spec.rows for spec in features]),
        "weights_tys": tensor([spec.kind.as_int() for spec in features], dtype=torch.uint8),
    }


def _original_rows(tables: QuantizedTables) -> list[int]:
    sizes, shapes = tables.remapping_sizes, tables.shapes
    return [sizes[table] or shapes[table][0] for table in tables.feature_tables]


def save(
    tables: QuantizedTables, specs: list[Spec], index_dtype: torch.dtype, device: torch.device
) -> dict[str, Tensor]:
    tensor = partial(torch.tensor, dtype=torch.int64, device=device)
    found = [tables.remapping(table) for table in range(len(specs))]
    arrays = [array.to(device, index_dtype) for array in found if array is not None]
    offsets = [0, *accumulate(tables.remapping_sizes)]
    return {
        **describe_shapes(tables, specs, device),
        "bounds_check_warning": tensor([0]),
        "index_remappings_array_offsets": tensor(offsets if arrays else []),
        "index_remappings_array": torch.cat([tensor([], dtype=index_dtype), *arrays]),
        "index_remapping_hash_table_offsets": tensor([]),
        "index_remapping_hash_table": tensor([], dtype=index_dtype),
        "original_rows_per_table": tensor(_original_rows(tables) if arrays else []),
        "table_wise_cache_miss": tensor([]),
        "lxu_cache_weights": tensor([], dtype=torch.uint8).view(0, 0),
    }


def load(tables: QuantizedTables, specs: list[Spec], given: dict[str, Any]) -> None:
    """Checks that the state is of such tables, and takes its remapping, or its lack of one."""
    for key, own in describe_shapes(tables, specs, _CPU).items():
        if key in given and not given[key].is_meta and given[key].tolist() != own.tolist():
            raise ValueError(f"{key} is {given[key].tolist()}; these tables have {own.tolist()}")
    if len(given.get("index_remapping_hash_table", ())):
        raise ValueError(
            "index_remapping_hash_table cannot be loaded: leave it out of the state, and call "
            "set_index_remappings"
        )
    array = given.get("index_remappings_array")
    if array is not None and len(array):
        key = "index_remappings_array_offsets"
        offsets = given[key].tolist() if key in given else []
        ends = offsets[:1] + offsets[-1:]
        if len(offsets) != len(specs) + 1 or ends != [0, len(array)] or offsets != sorted(offsets):
            raise ValueError(f"{key} is {offsets}, which does not split the array by table")
        parts = array.tensor_split(offsets[1:-1])
        tables.set_remappings([part if len(part) else None for part in parts])
    elif (original := given.get("original_rows_per_table")) is not None and not original.is_meta:
        if len(original) == 0:
            tables.set_remappings(None)
        elif original.tolist() != _original_rows(tables):  # FBGEMM saves no CPU hash table.
            raise ValueError(
                f"original_rows_per_table is {original.tolist()}, but the state lacks the "
                "remapping for it: call set_index_remappings first"
            )
