"""The training modules' state_dict: FBGEMM's keys, and a few more for an exact resumption."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate
from typing import Any, Self

import torch
from torch import Tensor

from rowpool._numbers import check_rate
from rowpool.compat.fbgemm._enums import EmbeddingLocation
from rowpool.nn import EmbeddingTables
from rowpool.nn._checkpoint import check_version, describe

FORMAT_VERSION = 1
_VERSION, _SEED, _RATE = "rowpool_format_version", "rowpool_seed", "rowpool_learning_rate"
_CPU = torch.device("cpu")
_PLACES = ("dev", "host", "uvm")
_PLACE_OF = {
    EmbeddingLocation.DEVICE: "dev",
    EmbeddingLocation.MANAGED: "uvm",
    EmbeddingLocation.MANAGED_CACHING: "uvm",
    EmbeddingLocation.HOST: "host",
}
# How the keys begin: those that must match the module, and those that may be passed over.
_STATE_STEMS = (
    "weights", "momentum", "prev_iter", "row_counter", "max_counter", "iter", "rowpool_",
    "D_offsets", "hash_size_cumsum", "feature_dims", "rows_per_table",
)  # fmt: skip
_OTHER_STEMS = (
    "placeholder_autograd_tensor", "bounds_check_warning", "table_wise_cache_miss", "lxu_",
    "cache_", "total_cache_hash_size", "uvm_cache_stats", "local_uvm_cache_stats", "res_",
)  # fmt: skip

Copy = Callable[[], object]


def is_known(key: str) -> bool:
    return "." not in key and key.startswith(_STATE_STEMS + _OTHER_STEMS)


class Given:
    """One module's part of a state_dict, and what is wrong with it."""

    def __init__(self, tensors: dict[str, Any], prefix: str) -> None:
        self.tensors = tensors
        self.mismatches: list[str] = []
        self._prefix = prefix
        self._read: set[str] = set()

    @classmethod
    def take(cls, state_dict: dict[str, Any], prefix: str) -> Self:
        names = [key.removeprefix(prefix) for key in state_dict if key.startswith(prefix)]
        return cls(
            {name: state_dict.pop(prefix + name) for name in filter(is_known, names)}, prefix
        )

    def refuse(self, key: str, reason: str) -> None:
        self.mismatches.append(f"{self._prefix}{key} {reason}")

    def read(self, key: str, like: Tensor | None = None) -> Tensor | None:
        """None if it is not a tensor with values, and with the type and the shape of `like`."""
        self._read.add(key)
        found = self.tensors.get(key)
        if found is None:
            self.refuse(key, "is missing")
        elif like is not None and describe(found) != describe(like):
            self.refuse(key, f"is {describe(found)}, but the module has {describe(like)}")
        elif not isinstance(found, Tensor) or found.is_meta:
            self.refuse(key, "has no values: it is not a tensor, or is on the meta device")
        else:
            return found.detach()
        return None

    def expect(self, own: Mapping[str, Tensor]) -> None:
        for key, wanted in own.items():
            if (found := self.read(key)) is not None and found.tolist() != wanted.tolist():
                self.refuse(key, f"is {found.tolist()}, but the module has {wanted.tolist()}")

    def expect_version(self) -> None:
        self.read(_VERSION)
        try:
            check_version(self.tensors, self._prefix, FORMAT_VERSION, _VERSION)
        except ValueError as error:
            self.mismatches.append(str(error))

    def copies_into(self, own: Mapping[str, Tensor]) -> list[Copy]:
        pairs = [(target, self.read(key, target)) for key, target in own.items()]
        return [partial(target.copy_, source) for target, source in pairs if source is not None]

    def refuse_the_rest(self) -> None:
        for key in self.tensors:
            if key not in self._read and key.startswith(_STATE_STEMS):
                self.refuse(key, "is unexpected: it is of another module or optimizer")


def check_replacement(name: str, storage: Tensor, new: object) -> None:
    if describe(new) != describe(storage):
        raise ValueError(f"{name} is {describe(new)}, but the module has {describe(storage)}")


def locations_of(
    tables: EmbeddingTables, usual: EmbeddingLocation, field: str = "storage"
) -> list[EmbeddingLocation]:
    """Of each table's rows, or of a state. `usual` is that of whatever is not on the host."""
    locations = [usual] * len(tables.shapes)
    for table, cached_rows in tables._layout.host.items() if field != "row_state" else ():
        is_cached = cached_rows > 0 and field == "storage"
        locations[table] = EmbeddingLocation["MANAGED_CACHING" if is_cached else "MANAGED"]
    return locations


def save_dense(tables: EmbeddingTables) -> dict[str, Tensor]:
    return {"weights": tables.storage.detach(), **_dense_shapes(tables, tables.storage.device)}


def load_dense(tables: EmbeddingTables, given: Given) -> list[Copy]:
    given.expect(_dense_shapes(tables, _CPU))
    copies = given.copies_into({"weights": tables.storage.detach()})
    given.refuse_the_rest()
    return copies


def save_split(
    tables: EmbeddingTables, usual: EmbeddingLocation, for_cpu: bool
) -> dict[str, Tensor]:
    device = tables.storage.device
    tensor = partial(torch.tensor, device=device)
    saved = {
        "placeholder_autograd_tensor": tensor([], dtype=torch.float32),
        "bounds_check_warning": tensor([0]),
        **_split_shapes(tables, device),
    }
    for stem, field in _fields(tables):
        flat = tables._flat(field, on_host=False)
        held = {_PLACE_OF[usual]: flat, "uvm": tables._flat(field, True, for_cpu)}
        saved |= {f"{stem}_{place}": held.get(place, flat.new_empty(0)) for place in _PLACES}
        starts = [int(view.storage_offset()) for view in _views(tables, field)]
        saved[f"{stem}_offsets"] = tensor(_by_feature(tables, starts))
        locations = [one.value for one in locations_of(tables, usual, field)]
        saved[f"{stem}_placements"] = tensor(_by_feature(tables, locations), dtype=torch.int32)
    return {**saved, **_progress(tables), _VERSION: torch.tensor(FORMAT_VERSION, device=_CPU)}


def load_split(tables: EmbeddingTables, given: Given) -> list[Copy]:
    progress = _progress(tables)
    if _VERSION in given.tensors:
        given.expect_version()
    else:  # FBGEMM saves the step only if the optimizer needs it.
        has_step = "iter" in given.tensors or "exp_avg" in tables.flat_optimizer_state()
        progress = {key: one for key, one in progress.items() if key == "iter" and has_step}
    if not given.mismatches:
        given.expect(_split_shapes(tables, _CPU))
    if given.mismatches:  # All that follows would only repeat them.
        return []
    copies = given.copies_into(progress)
    if _RATE in progress and not given.mismatches:
        try:
            check_rate(given.tensors[_RATE].item(), "the rate")
            copies.append(partial(tables._load_rate, given.tensors[_RATE]))
        except ValueError as error:
            given.refuse(_RATE, f"is bad: {error}")
    for stem, field in _fields(tables):
        copies += _copies_by_table(tables, given, stem, _views(tables, field))
    if not given.mismatches:
        copies += _copies_from_cache(tables, given)
    given.refuse_the_rest()
    return copies


def _by_feature(tables: EmbeddingTables, by_table: Sequence[int]) -> list[int]:
    return [by_table[table] for table in tables.feature_tables]


def _shapes(tables: EmbeddingTables, device: torch.device) -> dict[str, Tensor]:
    dims = _by_feature(tables, [dim for _, dim in tables.shapes])
    first_rows = [0, *accumulate(rows for rows, _ in tables.shapes)]
    tensor = partial(torch.tensor, device=device)
    return {
        "D_offsets": tensor([0, *accumulate(dims)], dtype=torch.int32),
        "hash_size_cumsum": tensor([*_by_feature(tables, first_rows), first_rows[-1]]),
        "feature_dims": tensor(dims, device=_CPU),
    }


def _dense_shapes(tables: EmbeddingTables, device: torch.device) -> dict[str, Tensor]:
    starts = torch.tensor(_by_feature(tables, tables.storage_offsets), device=device)
    return {**_shapes(tables, device), "weights_offsets": starts}


def _split_shapes(tables: EmbeddingTables, device: torch.device) -> dict[str, Tensor]:
    rows = torch.tensor(_by_feature(tables, [rows for rows, _ in tables.shapes]), device=device)
    return {**_shapes(tables, device), "rows_per_table": rows}


def _progress(tables: EmbeddingTables) -> dict[str, Tensor]:
    if tables._optimizer is None:
        return {}
    return {"iter": tables.step.view(1), _SEED: tables.seed, _RATE: tables._learning_rate.detach()}


def _fields(tables: EmbeddingTables) -> Iterator[tuple[str, str]]:
    """FBGEMM's name for the rows and for each state, and ours."""
    yield "weights", "storage"
    for order, field in enumerate(tables._states().values(), 1):
        yield f"momentum{order}", field


def _views(tables: EmbeddingTables, field: str) -> list[Tensor]:
    return [tables._view(table, field, for_cpu=True) for table in range(len(tables.shapes))]


def _copies_by_table(
    tables: EmbeddingTables, given: Given, stem: str, views: list[Tensor]
) -> list[Copy]:
    """FBGEMM spreads the tables over three buffers, and says by feature where each one lies."""
    per_feature = torch.empty(len(tables.feature_tables), dtype=torch.int64, device=_CPU)
    starts = given.read(f"{stem}_offsets", per_feature)
    locations = given.read(f"{stem}_placements", per_feature.int())
    found = {place: given.read(f"{stem}_{place}") for place in _PLACES}
    buffers = {place: one.flatten() for place, one in found.items() if one is not None}
    if starts is None or locations is None or len(buffers) < len(_PLACES):
        return []
    held, wanted = sum(map(len, buffers.values())), sum(view.numel() for view in views)
    types = {str(one.dtype) for one in buffers.values() if len(one)}
    if held != wanted or types - {str(views[0].dtype)}:
        what = f"{held} values of {' and '.join(sorted(types))}"
        given.refuse(f"{stem}_*", f"hold {what}, but the module has {wanted} of {views[0].dtype}")
        return []
    copies: dict[int, Copy] = {}
    places = zip(tables.feature_tables, locations.tolist(), starts.tolist(), strict=True)
    for table, location, start in places:
        view, buffer = views[table], buffers.get(_PLACE_OF.get(location, ""))
        if buffer is None or not 0 <= start <= len(buffer) - view.numel():
            reason = f"and {stem}_placements put table {table} outside the saved buffers"
            given.refuse(f"{stem}_offsets", reason)
            return []
        copies[table] = partial(view.copy_, buffer[start : start + view.numel()].view(view.shape))
    return list(copies.values())


def _copies_from_cache(tables: EmbeddingTables, given: Given) -> list[Copy]:
    """A row in FBGEMM's cache is newer than its table's, unless the user called flush."""
    if "lxu_cache_state" not in given.tensors:
        return []
    per_feature = torch.empty(len(tables.feature_tables) + 1, dtype=torch.int64, device=_CPU)
    first_rows = given.read("cache_hash_size_cumsum", per_feature)  # -1 for an uncached table.
    slots, cache = given.read("lxu_cache_state"), given.read("lxu_cache_weights")
    if first_rows is None or slots is None or cache is None:
        return []
    copies: list[Copy] = []
    for table, first_row in dict(
        zip(tables.feature_tables, first_rows.tolist(), strict=False)
    ).items():
        if first_row < 0:
            continue
        weight = tables._view(table, "storage", for_cpu=True)
        if cache.dim() != 2 or len(cache) != slots.numel() or cache.shape[1] < weight.shape[1]:
            given.refuse("lxu_cache_weights", f"is {describe(cache)}, which cannot hold its rows")
            return []
        rows = slots.flatten().long() - first_row
        is_held = (rows >= 0) & (rows < len(weight))
        held_rows, values = rows[is_held], cache[is_held, : weight.shape[1]]
        copies.append(
            partial(weight.index_copy_, 0, held_rows.to(weight.device), values.to(weight))
        )
    return copies
