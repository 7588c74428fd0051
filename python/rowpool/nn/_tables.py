"""Many embedding tables, looked up in one call and trained inside backward."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from types import SimpleNamespace
from typing import Any, Literal, Self

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.nn.parallel import DistributedDataParallel

from rowpool._checks import (
    FLOAT_DTYPES,
    Device,
    check_batch,
    check_dtype,
    check_runnable,
    check_table,
)
from rowpool._faults import FaultRecord
from rowpool._layout import Layout, Pooling, integer
from rowpool.nn import _checkpoint
from rowpool.nn._autograd import Placement, TrainedLookup
from rowpool.nn._serving import serve
from rowpool.optim import SGD, Optimizer, _check_rate

_DEFAULT_OPTIMIZER = SGD(lr=0.01)


def _choose_seed(seed: int | None) -> int:
    if seed is None:
        return int(torch.empty((), dtype=torch.int64, device="cpu").random_())
    seed = integer(seed, "seed")
    if not -(2**63) <= seed < 2**64:
        raise ValueError(f"seed is {seed}; it must fit in 64 bits")
    return seed if seed < 2**63 else seed - 2**64


class EmbeddingTables(torch.nn.Module):
    """Embedding tables that are looked up together, and that backward updates in place.

    Args:
        shapes: `(rows, dim)` of each table.
        feature_tables: The table of each feature. By default each table has one feature.
        pooling: How a bag's rows are combined. With "none", all tables must have one dim.
        optimizer: The rule of the update, and its first learning rate.
        dtype: How the rows are stored: float32, float16 or bfloat16.
        output_dtype: The same choice for the output. Autocast does not change it.
        stochastic_rounding: Whether updated 16-bit rows round at random, or to nearest.
        seed: The seed of that rounding. By default it is drawn from PyTorch's generator, as the
            first rows always are.
        on_fault: Whether a bad id or offset on a GPU is raised later, or only counted.
        device: A CPU, CUDA or meta device.
    """

    _storage: Tensor
    _row_state: Tensor | None
    _step: Tensor
    _seed: Tensor
    _learning_rate: Tensor

    def __init__(
        self,
        shapes: Iterable[Sequence[int]],
        *,
        feature_tables: Iterable[int] | None = None,
        pooling: Pooling = "sum",
        optimizer: Optimizer = _DEFAULT_OPTIMIZER,
        dtype: torch.dtype = torch.float32,
        output_dtype: torch.dtype = torch.float32,
        stochastic_rounding: bool = True,
        seed: int | None = None,
        on_fault: Literal["raise", "count"] = "raise",
        device: Device = None,
    ) -> None:
        super().__init__()
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"optimizer is {optimizer!r}; it must come from rowpool.optim")
        device = torch.get_default_device() if device is None else torch.device(device)
        self._layout = Layout.pack(shapes, feature_tables, pooling)
        self._layout_text = self._layout.encode()
        self._check_placement(device, dtype, output_dtype)
        self._first_rows = (0, *itertools.accumulate(table.rows for table in self._layout.tables))
        self._output_dim = self._layout.output_columns()
        self._output_dtype = output_dtype
        self._optimizer = optimizer
        self._update_options = (
            optimizer._kind,
            float(getattr(optimizer, "eps", 0)),
            bool(stochastic_rounding),
        )
        self._first_seed = _choose_seed(seed)
        self._faults = FaultRecord.for_option(on_fault)
        self._placement = Placement()

        def add_buffer(name: str, shape: tuple[int, ...] | None, dtype: torch.dtype) -> None:
            buffer = None if shape is None else torch.empty(shape, dtype=dtype, device=device)
            self.register_buffer(name, buffer, persistent=False)  # See _checkpoint_views.

        row_state_shape = (self._first_rows[-1],) if optimizer._row_state_name else None
        add_buffer("_storage", (self._layout.tables[-1].end,), dtype)
        add_buffer("_row_state", row_state_shape, torch.float32)
        add_buffer("_step", (), torch.int64)
        add_buffer("_seed", (), torch.int64)
        add_buffer("_learning_rate", (), torch.float32)
        # A parameter, so that requires_grad_(False) freezes the tables and graph helpers find it.
        self._grad_anchor = torch.nn.Parameter(torch.empty(0, dtype=output_dtype, device=device))
        self.reset_parameters()

    def forward(
        self, ids: Tensor, offsets: Tensor, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        """Returns `[batch_size, output_dim]`, or `[len(ids), output_dim]` without pooling.

        Bag `b` of feature `f` is `ids[offsets[i] : offsets[i + 1]]`, where `i` is
        `f * batch_size + b`. Ids from the last offset on are ignored, and -1 adds nothing.
        """
        buffers: Any = self._buffers  # Module.__getattr__ takes a microsecond.
        layout, storage = self._layout_text, buffers["_storage"]
        if not (torch.is_grad_enabled() and (anchor := self._grad_anchor).requires_grad):
            dtype = self._output_dtype
            return serve(
                self._faults, layout, storage, ids, offsets, per_sample_weights, dtype, None
            )
        check_batch(ids, offsets, per_sample_weights)
        weights = None if per_sample_weights is None else per_sample_weights.float()
        record = self._faults.begin_forward()
        arguments = (layout, storage, ids, offsets, weights, self._output_dtype, record)
        if DistributedDataParallel._active_ddp_module is not None:
            self._refuse_broadcast(DistributedDataParallel._active_ddp_module)
        placement = None if is_compiling() else self._placement
        state = (self._row_state, self._step, self._seed, self._learning_rate)
        output: Tensor = TrainedLookup.apply(  # type: ignore[no-untyped-call]
            anchor, *arguments, (*state, *self._update_options), placement
        )
        return output

    @property
    def output_dim(self) -> int:
        """The output's columns: the sum of the features' dims, or the one dim without pooling."""
        return self._output_dim

    @property
    def learning_rate(self) -> float:
        """The current learning rate. Reading it waits for the device."""
        return self._optimizer.lr if self._learning_rate.is_meta else self._learning_rate.item()

    @property
    def fault_count(self) -> int:
        """The bad ids and offsets that finished GPU work has met, less those already raised."""
        return self._faults.count()

    @property
    def format_version(self) -> int:
        """The version of the format that `state_dict` writes."""
        return _checkpoint.FORMAT_VERSION

    @property
    def step(self) -> Tensor:
        """A live 0-d view of the number of updates so far."""
        return self._step.detach()

    @property
    def seed(self) -> Tensor:
        """A live 0-d view of the seed of stochastic rounding."""
        return self._seed.detach()

    @property
    def tables(self) -> _checkpoint.TablePaths:
        """For tools that follow `state_dict`'s keys. Use `weight` and `optimizer_state`."""
        return _checkpoint.TablePaths(self)

    def set_learning_rate(self, learning_rate: float | Tensor) -> None:
        """Writes the rate in place on the current stream, so captured graphs follow it."""
        if not isinstance(learning_rate, Tensor):
            _check_rate(learning_rate, "learning_rate")
            self._learning_rate.fill_(learning_rate)
        elif learning_rate.dim() == 0:
            if learning_rate.is_cpu and not is_compiling():  # Reading a GPU's would wait for it.
                _check_rate(learning_rate.item(), "learning_rate")
            self._learning_rate.copy_(learning_rate.detach())
        else:
            raise ValueError(f"learning_rate has shape {list(learning_rate.shape)}; it must be 0-d")

    def weight(self, table: int) -> Tensor:
        """A live, writable `[rows, dim]` view of one table."""
        found = self._layout.tables[check_table(table, self._layout)]
        return self._storage[found.start : found.end].view(found.rows, found.dim).detach()

    def optimizer_state(self, table: int) -> dict[str, Tensor]:
        """Live, writable views of one table's optimizer state: `sum` for row-wise Adagrad."""
        table = check_table(table, self._layout)
        name = self._optimizer._row_state_name
        if name is None or self._row_state is None:
            return {}
        first, end = self._first_rows[table : table + 2]
        return {name: self._row_state[first:end].detach()}

    def reset_parameters(self) -> None:
        """Draws new standard normal rows, and starts the optimizer again."""
        self._storage.normal_()
        self._reset_optimizer()

    def extra_repr(self) -> str:
        layout = self._layout
        return (
            f"tables={len(layout.tables)}, features={len(layout.feature_tables)}, "
            f"rows={self._first_rows[-1]}, output_dim={self.output_dim}, "
            f"pooling={layout.pooling!r}, optimizer={self._optimizer}, dtype={self._storage.dtype}"
        )

    def _refuse_broadcast(self, parallel: DistributedDataParallel) -> None:
        if parallel.broadcast_buffers and any(
            buffer is self._storage for buffer in parallel.modules_buffers
        ):
            raise RuntimeError(
                "EmbeddingTables cannot train inside DistributedDataParallel, which would "
                "overwrite every rank's rows with rank 0's. Keep the tables outside it, freeze "
                "them, or pass broadcast_buffers=False for each rank to train its own rows"
            )

    def _table_paths(self, table: int) -> SimpleNamespace:
        state = SimpleNamespace(**self.optimizer_state(table))
        return SimpleNamespace(weight=self.weight(table), optimizer=state)

    def _check_placement(
        self, device: torch.device, dtype: torch.dtype, output_dtype: torch.dtype
    ) -> None:
        check_dtype(dtype, "dtype", FLOAT_DTYPES)
        check_dtype(output_dtype, "output_dtype", FLOAT_DTYPES)
        check_runnable(self._layout_text, dtype, device)

    def _reset_optimizer(self) -> None:
        if self._row_state is not None:
            self._row_state.zero_()
        self._step.zero_()
        self._seed.fill_(self._first_seed)
        self._learning_rate.fill_(self._optimizer.lr)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Serves `to`, `half`, `to_empty` and the like. A cast takes the rows and the output."""
        storage = self._storage
        moved = fn(storage.new_empty(0))
        output_dtype = fn(storage.new_empty(0, dtype=self._output_dtype)).dtype
        self._check_placement(moved.device, moved.dtype, output_dtype)
        if fn(self._step.new_empty(0)).dtype != torch.int64:
            raise TypeError("Module.type would cast the step and the seed; use Module.to")
        keeps_float32 = (self._row_state, self._learning_rate)

        def convert(tensor: Tensor) -> Tensor:
            if not any(tensor is kept for kept in keeps_float32):
                return fn(tensor)
            bits = tensor.view(torch.int32)  # Casts pass over integers.
            converted = fn(bits)
            return tensor if converted is bits else converted.view(torch.float32)

        super()._apply(convert, recurse)  # type: ignore[no-untyped-call]
        self._output_dtype = output_dtype
        if self._storage is not storage:
            self._placement.is_current = False
            self._placement = Placement()
        if storage.is_meta and not moved.is_meta:
            self._reset_optimizer()
        return self

    def _checkpoint_views(self) -> dict[str, Tensor]:
        """The stored format: views by table, so that it does not depend on the layout."""
        views = {
            _checkpoint.VERSION_KEY: torch.tensor(_checkpoint.FORMAT_VERSION, device="cpu"),
            "step": self._step.detach(),
            "seed": self._seed.detach(),
            "learning_rate": self._learning_rate.detach(),
        }
        for table in range(len(self._layout.tables)):
            views[f"tables.{table}.weight"] = self.weight(table)
            for name, state in self.optimizer_state(table).items():
                views[f"tables.{table}.optimizer.{name}"] = state
        return views

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        del destination[f"{prefix}_grad_anchor"]
        destination.update({prefix + key: view for key, view in self._checkpoint_views().items()})

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,  # noqa: ARG002 - PyTorch always passes True.
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Loads all of the module's keys or none of them."""
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, False, missing_keys, unexpected_keys, error_msgs
        )
        given = _checkpoint.keys_under(prefix, state_dict, self)
        own = self._checkpoint_views()
        if not given:
            missing_keys.extend(prefix + key for key in own)
        elif mismatches := _checkpoint.find_mismatches(own, given, prefix):
            error_msgs.extend(mismatches)
        elif self._storage.is_meta and not local_metadata.get("assign_to_params_buffers"):
            error_msgs.append(f"{prefix}tables are on the meta device: call to_empty first")
        else:
            if self._storage.is_meta:
                self.to_empty(device=given["tables.0.weight"].device, recurse=False)
            for key, view in self._checkpoint_views().items():
                view.copy_(given[key].detach())
