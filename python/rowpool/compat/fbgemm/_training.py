"""What FBGEMM's two training modules share."""

import uuid
from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.nn import Parameter

from rowpool._layout import POOLINGS
from rowpool.compat.fbgemm import _training_state
from rowpool.compat.fbgemm._bounds import Warnings
from rowpool.compat.fbgemm._enums import PoolingMode, SparseType, member_of
from rowpool.compat.fbgemm._options import FLOAT_TYPES, read_dtype
from rowpool.compat.fbgemm._state import WithoutState
from rowpool.nn import Blocks, EmbeddingTables

BatchSizes = list[list[int]]  # By feature, then by rank.


class _Tables(WithoutState, EmbeddingTables):
    _caches_moments = False  # FBGEMM's callers read the optimizer's state without a flush.


class TrainingModule(torch.nn.Module):
    """Tables with no gaps between them, FBGEMM's forward, and a state_dict with FBGEMM's keys."""

    tables: EmbeddingTables
    _parameter_name: str | None = None  # Of the rows, if they get a gradient.
    _warnings: Warnings | None = None

    def __init__(
        self,
        shapes: Sequence[Sequence[int]],
        feature_table_map: list[int] | None,
        pooling_mode: PoolingMode,
        weights_precision: SparseType,
        output_dtype: SparseType,
        device: torch.device,
        **options: Any,
    ) -> None:
        """Leaves the rows' values unset."""
        # Not super(), so that a subclass can have FBGEMM's class as a further base.
        torch.nn.Module.__init__(self)
        self.uuid = str(uuid.uuid4())
        self.pooling_mode = member_of(PoolingMode, pooling_mode, "pooling_mode")
        self._pooled = self.pooling_mode.do_pooling()
        self.tables = tables = _Tables(
            shapes,
            feature_tables=feature_table_map,
            pooling=POOLINGS[self.pooling_mode],
            dtype=read_dtype(weights_precision, "weights_precision", FLOAT_TYPES),
            output_dtype=read_dtype(output_dtype, "output_dtype", FLOAT_TYPES),
            seed=self._rounding_seed(shapes),
            table_alignment=1,
            device="meta",
            **options,
        )
        self._given_precision = weights_precision
        self.feature_table_map = list(tables.feature_tables)
        self.dims = [dim for _, dim in tables.shapes]
        self.max_D = max(self.dims)
        self.total_D = sum(self.dims[table] for table in self.feature_table_map)
        self.weights_physical_offsets = list(tables.storage_offsets)
        self._materialize(device)

    def split_embedding_weights(self) -> list[Tensor]:
        """Live, writable `[rows, dim]` views, one a table."""
        return [self.tables.weight(table) for table in range(len(self.dims))]

    def init_embedding_weights_uniform(self, min_val: float, max_val: float) -> None:
        for weight in self.split_embedding_weights():
            weight.uniform_(min_val, max_val)

    @property
    def current_device(self) -> torch.device:
        return self.tables.storage.device

    @property
    def weights_precision(self) -> SparseType:
        """The caller's own object, unless the module has been cast since."""
        kind = SparseType.from_dtype(self.tables.storage.dtype)
        return self._given_precision if kind == self._given_precision else kind

    @property
    def output_dtype(self) -> int:
        return SparseType.from_dtype(self.tables.output_dtype).as_int()

    def _look_up(
        self,
        indices: Tensor,
        offsets: Tensor,
        weights: Tensor | None,
        feature_requires_grad: Tensor | None,
        batch_sizes: BatchSizes | None,
        output: Tensor | None = None,
        output_offsets: Tensor | None = None,
    ) -> Tensor:
        tables: Any = self._modules["tables"]  # Module's __getattr__ and __call__ are slow.
        blocks = None
        if batch_sizes is not None or output is not None or output_offsets is not None:
            blocks = _make_blocks(tables, batch_sizes, output, output_offsets)
        if not self._pooled:
            weights = None
        elif feature_requires_grad is not None and weights is not None and weights.requires_grad:
            first_ids = _first_ids(offsets, blocks, len(self.feature_table_map))
            weights = _limit_gradient(weights, first_ids, feature_requires_grad)
        result: Tensor = tables.forward(indices, offsets, weights, blocks=blocks, out=output)
        if not is_compiling() and self._warnings is not None:
            self._warnings.after_call(result.is_cpu)
        return result

    def _rounding_seed(self, shapes: Sequence[Sequence[int]]) -> int | None:  # noqa: ARG002
        """None draws it from PyTorch's generator."""
        return None

    def _saved_tensors(self, for_cpu: bool = False) -> dict[str, Tensor]:
        """What a state_dict holds, besides a parameter. `for_cpu` concerns the host's tables."""
        raise NotImplementedError

    def _copies_from(self, given: _training_state.Given) -> list[_training_state.Copy]:
        """What loading has to do. It tells `given` of every mismatch."""
        raise NotImplementedError

    def _materialize(self, device: torch.device) -> None:
        if device.type != "meta":
            self.tables._materialize(device)
        self._share_parameter()

    def _share_parameter(self) -> None:
        """The tables' parameter is also this module's, so it is listed under FBGEMM's name."""
        if self._parameter_name is not None:
            self._parameters[self._parameter_name] = self.tables._parameters["_storage"]

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Serves assignment too."""
        if name == self._parameter_name:
            _training_state.check_replacement(name, self.tables.storage, param)
            self.tables.register_parameter("_storage", param)
        super().register_parameter(name, param)

    def __getattr__(self, name: str) -> Any:
        """Each key of the state_dict is an attribute, as in FBGEMM."""
        try:
            return super().__getattr__(name)
        except AttributeError:
            if _training_state.is_known(name) and name in (saved := self._saved_tensors()):
                return saved[name]
            raise

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """The tables convert the shared parameter, and a second pass would make a second one."""
        self._parameters.pop(self._parameter_name or "", None)
        try:
            if not recurse:
                self.tables._apply(fn)
            return super()._apply(fn, recurse)  # type: ignore[no-untyped-call, no-any-return]
        finally:
            self._share_parameter()

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        self.tables._updater.refuse_pending("state_dict")
        super()._save_to_state_dict(destination, prefix, keep_vars)
        self.tables._settle()
        for key, value in self._saved_tensors(for_cpu=True).items():
            destination.setdefault(prefix + key, value)

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Loads all of the state or none of it."""
        self.tables._updater.refuse_pending("load_state_dict")
        given = _training_state.Given.take(state_dict, prefix)
        absent: list[str] = []
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, absent, unexpected_keys, error_msgs
        )
        missing_keys += [key for key in absent if key != f"{prefix}{self._parameter_name}"]
        if not given.tensors:
            missing_keys += [prefix + key for key in self._saved_tensors()]
            return
        copies = self._copies_from(given)
        if self.tables.storage.is_meta and not given.mismatches:
            if local_metadata.get("assign_to_params_buffers"):
                self._materialize(given.tensors["D_offsets"].device)
                copies = self._copies_from(given)
            else:
                given.refuse("tables", "are on the meta device: call to_empty first")
        error_msgs += given.mismatches
        if not given.mismatches:
            self.tables._settle()
            for copy in copies:
                copy()


def _make_blocks(
    tables: EmbeddingTables, sizes: BatchSizes | None, output: Tensor | None, offsets: Tensor | None
) -> Blocks:
    if sizes is None or (output is None) != (offsets is None):
        raise ValueError(
            "vbe_output and vbe_output_offsets need each other, and batch_size_per_feature_per_rank"
        )
    if output is None or offsets is None:
        return tables.blocks(sizes)
    wanted = [len(sizes[0]) if sizes else 0, len(sizes)]
    if list(offsets.shape) != wanted:
        raise ValueError(
            f"vbe_output_offsets has shape {list(offsets.shape)}; it must be [ranks, features], "
            f"{wanted}"
        )
    return tables.blocks(sizes, offsets.t(), output_size=output.numel())


def _first_ids(offsets: Tensor, blocks: Blocks | None, features: int) -> Tensor:
    """Where the ids of each feature start. Forward refuses offsets of a wrong length."""
    last_bag = offsets.numel() - 1
    if blocks is None:
        first_bags = torch.arange(features, device=offsets.device) * (last_bag // features)
    else:
        first_bags = blocks.first_bags[: -1 : blocks.parts]
    return offsets[first_bags.clamp(max=last_bag)]


def _limit_gradient(weights: Tensor, first_ids: Tensor, feature_requires_grad: Tensor) -> Tensor:
    """The same weights, with no gradient for those of a feature that is marked 0."""
    if feature_requires_grad.shape != first_ids.shape:
        raise ValueError(
            f"feature_requires_grad has shape {list(feature_requires_grad.shape)}; there are "
            f"{len(first_ids)} features"
        )
    positions = torch.arange(weights.numel(), device=weights.device).view(weights.shape)
    features = torch.bucketize(positions, first_ids[1:], right=True)
    marks = feature_requires_grad.to(weights.device, non_blocking=feature_requires_grad.is_cpu)
    return torch.where(marks[features] != 0, weights, weights.detach())
