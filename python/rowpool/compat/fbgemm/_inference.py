"""FBGEMM's module for quantized inference."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.jit import is_scripting  # type: ignore[attr-defined]

from rowpool._internals import is_tracing
from rowpool._layout import POOLINGS
from rowpool.compat.fbgemm import _options, _state
from rowpool.compat.fbgemm._bounds import apply_mode, count_repairs, on_fault_for, rules_of
from rowpool.compat.fbgemm._enums import (
    BoundsCheckMode,
    CacheAlgorithm,
    EmbeddingLocation,
    PoolingMode,
    RecordCacheMetrics,
    SparseType,
    member_of,
)
from rowpool.compat.fbgemm._options import refuse
from rowpool.compat.fbgemm._rows import (
    CACHE_LINE_BYTES,
    DEFAULT_SCALE_BIAS_SIZE_IN_BYTES,
    check_bytes,
    fill_randomly,
    replace_rows,
    split_rows,
    unpadded_row_size_in_bytes,
)
from rowpool.nn import QuantizedTables

_OUTPUT_TYPES = (*_options.FLOAT_TYPES, SparseType.INT8)


class _Tables(_state.WithoutState, QuantizedTables):
    pass


def _inputs_on(
    device: torch.device, indices: Tensor, offsets: Tensor, weights: Tensor | None, pooled: bool
) -> tuple[Tensor, Tensor, Tensor | None]:
    """As in FBGEMM, weights count only if there are some, and bags to weigh."""
    if indices.device != device:
        indices = indices.to(device, non_blocking=indices.is_cpu)
    if offsets.device != device:
        offsets = offsets.to(device, non_blocking=offsets.is_cpu)
    if weights is None or not pooled or weights.numel() == 0:
        return indices, offsets, None
    if weights.device != device or weights.requires_grad:
        weights = weights.detach().to(device, non_blocking=weights.is_cpu)
    return indices, offsets, weights


torch.fx.wrap("_inputs_beside")


def _inputs_beside(
    storage: Tensor, indices: Tensor, offsets: Tensor, weights: Tensor | None, pooled: bool
) -> tuple[Tensor, Tensor, Tensor | None]:
    """A scripted or traced module may be moved, and then only its tensors know where it is."""
    return _inputs_on(storage.device, indices, offsets, weights, pooled)


class IntNBitTableBatchedEmbeddingBagsCodegen(torch.nn.Module):
    """FBGEMM's class of this name, served by `rowpool.nn.QuantizedTables`.

    An argument whose effect Rowpool lacks raises NotImplementedError. Those that only tune
    FBGEMM's cache or its hash table are accepted.
    """

    __jit_unused_properties__: ClassVar[list[str]] = [
        "D_offsets",
        "bounds_check_mode_int",
        "bounds_check_warning",
        "output_dtype",
        "rows_per_table",
        "use_cpu",
        "weights_dev",
        "weights_host",
        "weights_tys",
        "weights_uvm",
    ]
    __jit_ignored_attributes__: ClassVar[list[str]] = [
        "_bounds",
        "_specs",
        "_warnings",
        "embedding_specs",
        "pooling_mode",
    ]

    def __init__(
        self,
        embedding_specs: list[tuple[str, int, int, SparseType, EmbeddingLocation]],
        feature_table_map: list[int] | None = None,
        index_remapping: Sequence[Tensor | None] | None = None,
        pooling_mode: PoolingMode = PoolingMode.SUM,
        device: str | int | torch.device | None = None,
        bounds_check_mode: BoundsCheckMode = BoundsCheckMode.WARNING,
        weight_lists: Sequence[tuple[Tensor, Tensor | None]] | None = None,
        pruning_hash_load_factor: float = 0.5,
        use_array_for_index_remapping: bool = True,
        output_dtype: SparseType = SparseType.FP16,
        cache_algorithm: CacheAlgorithm = CacheAlgorithm.LRU,
        cache_load_factor: float = 0.2,
        cache_sets: int = 0,
        cache_reserved_memory: float = 0.0,  # noqa: ARG002
        enforce_hbm: bool = False,
        record_cache_metrics: RecordCacheMetrics | None = None,
        gather_uvm_cache_stats: bool | None = False,
        row_alignment: int | None = None,
        fp8_exponent_bits: int | None = None,
        fp8_exponent_bias: int | None = None,
        cache_assoc: int = 32,
        scale_bias_size_in_bytes: int = DEFAULT_SCALE_BIAS_SIZE_IN_BYTES,
        cacheline_alignment: bool = True,
        uvm_host_mapped: bool = False,  # noqa: ARG002
        reverse_qparam: bool = False,
        feature_names_per_table: list[list[str]] | None = None,
        indices_dtype: torch.dtype = torch.int32,
    ) -> None:
        # Not super(), so that a subclass can have FBGEMM's class as a further base.
        torch.nn.Module.__init__(self)
        self.current_device = _options.read_device(device)
        self._specs = specs = [
            _options.read_spec(spec, f"embedding_specs[{table}]", self.current_device)
            for table, spec in enumerate(embedding_specs)
        ]
        if not specs:
            raise ValueError("embedding_specs is empty; it must hold at least one table")
        _options.check_cache_options(cache_algorithm, record_cache_metrics, gather_uvm_cache_stats)
        if not all(spec.kind.is_float() for spec in specs):
            if reverse_qparam:
                refuse("reverse_qparam", reverse_qparam, "the scale and bias come first")
            if scale_bias_size_in_bytes != DEFAULT_SCALE_BIAS_SIZE_IN_BYTES:
                refuse("scale_bias_size_in_bytes", scale_bias_size_in_bytes, "they are float16")
        _options.check_index_type(indices_dtype, "indices_dtype")

        self.embedding_specs = embedding_specs
        self.feature_names = [spec.name for spec in specs]
        self.feature_names_per_table = feature_names_per_table
        self.pooling_mode = member_of(PoolingMode, pooling_mode, "pooling_mode")
        self.indices_dtype = indices_dtype
        self.scale_bias_size_in_bytes = scale_bias_size_in_bytes
        self.fp8_exponent_bits = 4 if fp8_exponent_bits is None else fp8_exponent_bits
        self.fp8_exponent_bias = 7 if fp8_exponent_bias is None else fp8_exponent_bias
        usual_alignment = 1 if self.use_cpu else 16
        self.row_alignment = usual_alignment if row_alignment is None else row_alignment
        self._pooled = self.pooling_mode.do_pooling()
        self._bounds = member_of(BoundsCheckMode, bounds_check_mode, "bounds_check_mode")
        slots = cache_sets * cache_assoc
        placement = _options.read_placement(specs, enforce_hbm, cache_load_factor, slots)
        self._make_tables(feature_table_map, output_dtype, cacheline_alignment, placement)
        self.weight_initialized = False
        if index_remapping is not None:
            self.set_index_remappings(
                index_remapping, pruning_hash_load_factor, use_array_for_index_remapping
            )
        if weight_lists:
            self.assign_embedding_weights(weight_lists)

    def _make_tables(
        self,
        features: list[int] | None,
        output_dtype: SparseType,
        cacheline_alignment: bool,
        placement: dict[str, Any],
    ) -> None:
        """On the meta device, until the weights are initialized."""
        specs, rules = self._specs, rules_of(self._bounds)
        self.tables = tables = _Tables(
            [(spec.rows, spec.dim) for spec in specs],
            [spec.row_format(self.fp8_exponent_bits, self.fp8_exponent_bias) for spec in specs],
            feature_tables=features,
            pooling=POOLINGS[self.pooling_mode],
            output_dtype=_options.read_dtype(output_dtype, "output_dtype", _OUTPUT_TYPES),
            row_alignment=self.row_alignment,
            table_alignment=CACHE_LINE_BYTES if cacheline_alignment else 1,
            on_fault=on_fault_for(rules),
            device="meta",
            **placement,
        )
        self._warnings = apply_mode(tables, rules)
        self.feature_table_map = list(tables.feature_tables)
        self.total_D = sum(specs[table].dim for table in self.feature_table_map)
        # What the views need, in a form that TorchScript takes.
        padded = [tables.padded_rows(table) for table in range(len(specs))]
        self.weights_physical_offsets = [int(rows.storage_offset()) for rows in padded]
        self._padded_shapes = [list(rows.shape) for rows in padded]
        self._used_bytes = [unpadded_row_size_in_bytes(spec.dim, spec.kind) for spec in specs]
        self._front_bytes = [unpadded_row_size_in_bytes(0, spec.kind) for spec in specs]

    def forward(
        self, indices: Tensor, offsets: Tensor, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        return self._forward_impl(indices, offsets, per_sample_weights)

    def _forward_impl(
        self, indices: Tensor, offsets: Tensor, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        if not self.weight_initialized:
            self._require_weights()
        if not is_scripting():  # noqa: SIM102 - TorchScript would compile a joined test.
            if not is_compiling() and type(indices) is Tensor and not is_tracing():
                return self._eager_forward(indices, offsets, per_sample_weights)
        inputs = _inputs_beside(
            self.tables._storage, indices, offsets, per_sample_weights, self._pooled
        )
        output: Tensor = self.tables(inputs[0], inputs[1], inputs[2])
        return output

    @torch.jit.unused
    def _eager_forward(self, indices: Tensor, offsets: Tensor, weights: Tensor | None) -> Tensor:
        """Module's __getattr__ and __call__ are slow, and so is each further call."""
        tables: Any = self._modules["tables"]
        device = self.current_device
        if weights is not None or indices.device != device or offsets.device != device:
            indices, offsets, weights = _inputs_on(device, indices, offsets, weights, self._pooled)
        output: Tensor = tables.forward(indices, offsets, weights)
        if self._warnings is not None:
            self._warnings.after_call(output.is_cpu)
        return output

    @torch.jit.export
    def prefetch(self, indices: Tensor, offsets: Tensor) -> None:
        """Brings a batch's rows into the cache, if there is one, on the current stream."""
        if not is_scripting():
            self.tables.prefetch(indices, offsets)

    def reset_cache_states(self) -> None:
        """Empties the cache. Call it after writing through views taken before a lookup."""
        self.tables.flush(evict=True)

    def initialize_weights(self) -> None:
        """Allocates the tables, as zeros, unless that has been done."""
        if not self.weight_initialized:
            self.tables._materialize(self.current_device, zeros=True)
            self.weight_initialized = True

    def fill_random_weights(self) -> None:
        self.initialize_weights()
        for spec, parts in zip(self._specs, self.split_embedding_weights(), strict=True):
            fill_randomly(*parts, spec.kind)

    def assign_embedding_weights(
        self, q_weight_list: Sequence[tuple[Tensor, Tensor | None]]
    ) -> None:
        """Takes each table's codes, and its scales and biases. It copies all of them or none."""
        self.initialize_weights()
        views = self.split_embedding_weights()
        if len(q_weight_list) != len(views):
            raise ValueError(f"there are weights for {len(q_weight_list)} of {len(views)} tables")
        copies = []
        for table, (own, given) in enumerate(zip(views, q_weight_list, strict=True)):
            if isinstance(given, Tensor) or len(given) < 2:
                raise TypeError(f"table {table}'s weights must be a pair, (codes, scale_bias)")
            for part, target, source in zip(("codes", "scale_bias"), own, given, strict=False):
                name = f"table {table}'s {part}"
                if target is not None and isinstance(source, Tensor):
                    check_bytes(source, name, target.size(0), [target.size(1)])
                    copies.append((target, source))
                elif target is not None or source is not None:
                    wanted = "None" if target is None else "a tensor"
                    raise TypeError(f"{name} must be {wanted} for {self._specs[table].kind.name}")
        for target, source in copies:
            target.copy_(source)

    @torch.jit.export
    def split_embedding_weights_with_scale_bias(
        self, split_scale_bias_mode: int = 1
    ) -> list[tuple[Tensor, Tensor | None, Tensor | None]]:
        """Live views. Mode 0: padded rows; 1: codes and 4 bytes; 2: codes, scales and biases."""
        if split_scale_bias_mode not in [0, 1, 2]:
            raise ValueError(f"split_scale_bias_mode is {split_scale_bias_mode}; it must be 0 to 2")
        return [
            split_rows(
                self._padded_rows(table), front, self._used_bytes[table], split_scale_bias_mode
            )
            for table, front in enumerate(self._front_bytes)
        ]

    @torch.jit.export
    def split_embedding_weights(
        self, split_scale_shifts: bool = True
    ) -> list[tuple[Tensor, Tensor | None]]:
        views = self.split_embedding_weights_with_scale_bias(int(split_scale_shifts))
        return [(parts[0], parts[1]) for parts in views]

    def set_index_remappings(
        self,
        index_remapping: Sequence[Tensor | None],
        pruning_hash_load_factor: float = 0.5,  # noqa: ARG002
        use_array_for_index_remapping: bool = True,  # noqa: ARG002
    ) -> None:
        """Rowpool always keeps an array, which gives the results of the hash table too."""
        self.set_index_remappings_array(index_remapping)

    def set_index_remappings_array(self, index_remapping: Sequence[Tensor | None]) -> None:
        arrays = [None if one is None or len(one) == 0 else one for one in index_remapping]
        self.tables.set_remappings(arrays or None)

    @torch.jit.export
    def embedding_inplace_update(
        self,
        update_table_indices: list[int],
        update_row_indices: list[list[int]],
        update_weights: list[Tensor],
    ) -> None:
        """Replaces stored rows by the bytes of whole rows. It replaces all of them or none."""
        counts = [len(update_table_indices), len(update_row_indices), len(update_weights)]
        if min(counts) != max(counts):
            raise ValueError(f"the three lists have the lengths {counts}; they must be equal")
        for k, table in enumerate(update_table_indices):
            rows = update_row_indices[k]
            if len(rows) > 0:
                height, stride = self._padded_rows(table).shape
                if min(rows) < 0 or max(rows) >= height:
                    raise IndexError(
                        f"update_row_indices[{k}] runs from {min(rows)} to {max(rows)}, "
                        f"but table {table} has {height} rows"
                    )
                widths = [stride, self._used_bytes[table]]
                check_bytes(update_weights[k], f"update_weights[{k}]", len(rows), widths)
        for k, table in enumerate(update_table_indices):
            if len(update_row_indices[k]) > 0:
                replace_rows(self._padded_rows(table), update_row_indices[k], update_weights[k])

    @property
    def bounds_check_warning(self) -> Tensor:
        """How many indices and offsets the mode WARNING repaired. Reading it waits for a GPU."""
        return count_repairs(self._warnings, self.current_device)

    @property
    def bounds_check_mode_int(self) -> int:
        return self._bounds.value

    @property
    def output_dtype(self) -> int:
        return SparseType.from_dtype(self.tables.output_dtype).as_int()

    @property
    def use_cpu(self) -> bool:
        if self.current_device.type == "meta":
            return all(spec.location == EmbeddingLocation.HOST for spec in self._specs)
        return self.current_device.type == "cpu"

    @property
    def weights_host(self) -> Tensor:
        return self._storage_if(self.use_cpu)

    @property
    def weights_dev(self) -> Tensor:
        return self._storage_if(not self.use_cpu)

    @property
    def weights_uvm(self) -> Tensor:
        return (
            self.tables._flat(on_host=True) if self.weight_initialized else self._storage_if(False)
        )

    @property
    def D_offsets(self) -> Tensor:  # noqa: N802
        return self._shapes()["D_offsets"]

    @property
    def rows_per_table(self) -> Tensor:
        return self._shapes()["rows_per_table"]

    @property
    def weights_tys(self) -> Tensor:
        return self._shapes()["weights_tys"]

    def _shapes(self) -> dict[str, Tensor]:
        return _state.describe_shapes(self.tables, self._specs, self.current_device)

    def _storage_if(self, is_there: bool) -> Tensor:
        if is_there and self.weight_initialized:
            return self.tables.storage
        return torch.empty(0, dtype=torch.uint8, device=self.current_device)

    def _require_weights(self) -> None:
        if not self.weight_initialized:
            raise RuntimeError("there are no weights yet: call initialize_weights first")

    def _padded_rows(self, table: int) -> Tensor:
        self._require_weights()
        if table < 0 or table >= len(self._padded_shapes):
            raise IndexError(f"table is {table}; there are {len(self._padded_shapes)} tables")
        if not is_scripting():
            return self.tables.padded_rows(table)
        start, shape = self.weights_physical_offsets[table], self._padded_shapes[table]
        return self.tables._storage[start : start + shape[0] * shape[1]].view(shape)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """A move takes the tables along. As in FBGEMM, a cast changes nothing."""
        device = fn(self._storage_if(False)).device
        if self.weight_initialized and recurse:
            self.tables._move(fn)
        if recurse:
            self.current_device = device
        return self

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        state = _state.save(self.tables, self._specs, self.indices_dtype, self.current_device)
        destination.update({prefix + key: value for key, value in state.items()})

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        names = {key.removeprefix(prefix) for key in state_dict if key.startswith(prefix)}
        ours = filter(_state.is_fbgemms_key, names)
        given = {name: state_dict.pop(prefix + name) for name in ours}
        self.reset_cache_states()  # The owner of the views may be loading rows through them.
        super()._load_from_state_dict(state_dict, prefix, *rest)
        missing_keys, _, error_messages = rest[-3:]
        missing_keys.extend(prefix + key for key in self._shapes() if key not in given)
        try:
            _state.load(self.tables, self._specs, given)
        except (TypeError, ValueError) as error:
            error_messages.append(f"{prefix}{error}")
