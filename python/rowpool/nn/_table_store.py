"""The rows and the optimizer's state of `EmbeddingTables`: their views, moves and checkpoints."""

import itertools
from array import array
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, Self

import torch
from torch import Tensor
from torch.compiler import is_compiling

from rowpool._checks import FLOAT_DTYPES, Device, check_dtype, check_runnable, check_table
from rowpool._layout import Layout, Pooling
from rowpool.nn import _checkpoint
from rowpool.nn._updater import Updater
from rowpool.optim import Optimizer

_STATES = ("row_state", "first_moment", "second_moment")


def state_in(buffers: dict[str, Any]) -> tuple[Tensor | None, ...]:
    """The tensors of an update, in the operator's order."""
    return (
        buffers["_storage"],
        buffers["_row_state"],
        buffers["_first_moment"],
        buffers["_second_moment"],
        buffers["_step"],
        buffers["_seed"],
        buffers["_learning_rate"],
    )


class TableStore(torch.nn.Module):
    _storage: Tensor
    _step: Tensor
    _seed: Tensor
    _learning_rate: Tensor
    _host_rate: float | None = None  # The same before rounding, or None if only the device knows.

    def __init__(
        self,
        layout: Layout,
        optimizer: Optimizer | None,
        sparse: bool,
        dtype: torch.dtype,
        output_dtype: torch.dtype,
        seed: int,
        device: torch.device,
    ) -> None:
        super().__init__()
        self._layout, self._layout_text = layout, layout.encode()
        self._check_placement(device, dtype, output_dtype)
        tables = layout.tables
        self._first_rows = (0, *itertools.accumulate(table.rows for table in tables))
        self._first_elements = (0, *itertools.accumulate(t.rows * t.dim for t in tables))
        self._optimizer, self._output_dtype, self._first_seed = optimizer, output_dtype, seed
        self._renew_updater()
        if optimizer is None:
            shape = (self._first_rows[-1], tables[0].dim) if sparse else (tables[-1].end,)
            self._storage = torch.nn.Parameter(torch.empty(shape, dtype=dtype, device=device))
            return

        def add_buffer(name: str, shape: tuple[int, ...] | None, dtype: torch.dtype) -> None:
            buffer = None if shape is None else torch.empty(shape, dtype=dtype, device=device)
            self.register_buffer(name, buffer, persistent=False)  # See _checkpoint_views.

        add_buffer("_storage", (tables[-1].end,), dtype)
        for field in _STATES:
            used = field in optimizer._states.values()
            add_buffer(f"_{field}", self._starts(field)[-1:] if used else None, torch.float32)
        add_buffer("_step", (), torch.int64)
        add_buffer("_seed", (), torch.int64)
        add_buffer("_learning_rate", (), torch.float32)
        # A parameter, so that requires_grad_(False) freezes the tables and graph helpers find it.
        self._grad_anchor = torch.nn.Parameter(torch.empty(0, dtype=output_dtype, device=device))

    @property
    def shapes(self) -> tuple[tuple[int, int], ...]:
        return tuple((table.rows, table.dim) for table in self._layout.tables)

    @property
    def feature_tables(self) -> tuple[int, ...]:
        return self._layout.feature_tables

    @property
    def pooling(self) -> Pooling:
        return self._layout.pooling

    @property
    def output_dtype(self) -> torch.dtype:
        return self._output_dtype

    @property
    def storage(self) -> Tensor:
        """All the rows, live. With `optimizer=None` it is the parameter that gets the gradient."""
        return self._storage if self._optimizer is None else self._storage.detach()

    @property
    def storage_offsets(self) -> tuple[int, ...]:
        """The element of the flat storage at which each table starts."""
        return tuple(table.start for table in self._layout.tables)

    @property
    def format_version(self) -> int:
        """The version of the format that `state_dict` writes."""
        return _checkpoint.FORMAT_VERSION

    @property
    def rule(self) -> int:
        """The number by which `state_dict` names the optimizer's rule."""
        return 0 if self._optimizer is None else self._optimizer._kind

    @property
    def step(self) -> Tensor:
        """A live 0-d view of the number of updates so far."""
        self._need_optimizer("step")
        return self._step.detach()

    @property
    def seed(self) -> Tensor:
        """A live 0-d view of the seed of stochastic rounding."""
        self._need_optimizer("seed")
        return self._seed.detach()

    @property
    def tables(self) -> _checkpoint.TablePaths:
        """For tools that follow `state_dict`'s keys. Use `weight` and `optimizer_state`."""
        return _checkpoint.TablePaths(self)

    def weight(self, table: int) -> Tensor:
        """A live, writable `[rows, dim]` view of one table."""
        found = self._layout.tables[check_table(table, self._layout)]
        flat = self._storage.detach().view(-1)
        return flat[found.start : found.end].view(found.rows, found.dim).detach()

    def flat_optimizer_state(self) -> dict[str, Tensor]:
        """Live views of the optimizer's state, each table after table with no gaps."""
        return {name: getattr(self, f"_{field}").detach() for name, field in self._states().items()}

    def optimizer_state(self, table: int) -> dict[str, Tensor]:
        """Live, writable views of one table's optimizer state, each `[rows]` or `[rows, dim]`."""
        table = check_table(table, self._layout)
        rows, dim, _ = self._layout.tables[table]
        views = {}
        for name, field in self._states().items():
            first, end = self._starts(field)[table : table + 2]
            shape = (rows,) if field == "row_state" else (rows, dim)
            views[name] = getattr(self, f"_{field}")[first:end].view(shape).detach()
        return views

    def reset_parameters(self) -> None:
        """Draws new standard normal rows, and starts the optimizer again."""
        self._storage.detach().normal_()
        self._reset_optimizer()

    def _exact_rate(self) -> float:
        """Waits for the device, since a view of the rate may have been written."""
        first = self._need_optimizer("learning_rate").lr
        if self._learning_rate.is_meta:
            return first if self._host_rate is None else self._host_rate
        return self._with_known_digits(self._learning_rate.item())

    def _with_known_digits(self, rate: float) -> float:
        known = self._host_rate or 0.0
        return known if array("f", [known])[0] == rate else rate

    def _write_rate(self, rate: float) -> None:
        self._learning_rate.fill_(rate)
        if is_compiling():
            self._host_rate = None
        else:
            vars(self)["_host_rate"] = float(rate)  # Module.__setattr__ takes two microseconds.

    def _load_rate(self, saved: Tensor) -> None:
        """A schedule that was loaded first has more digits of the same rate, and keeps them."""
        self._write_rate(self._with_known_digits(saved.item()))

    def _states(self) -> dict[str, str]:
        return {} if self._optimizer is None else self._optimizer._states

    def _starts(self, field: str) -> tuple[int, ...]:
        return self._first_rows if field == "row_state" else self._first_elements

    def _need_optimizer(self, name: str) -> Optimizer:
        if self._optimizer is None:
            raise _NoOptimizerError(f"with optimizer=None, EmbeddingTables has no {name}")
        return self._optimizer

    def _set_layout(self, layout: Layout) -> None:
        self._layout = layout
        self._layout_text = self._updater.layout = layout.encode()

    def _renew_updater(self) -> None:
        self._updater = Updater(self._layout_text, self._buffers, self._parameters)

    def _table_paths(self, table: int) -> SimpleNamespace:
        state = SimpleNamespace(**self.optimizer_state(table))
        return SimpleNamespace(weight=self.weight(table), optimizer=state)

    def _check_placement(
        self, device: torch.device, dtype: torch.dtype, output_dtype: torch.dtype
    ) -> None:
        check_dtype(dtype, "dtype", FLOAT_DTYPES)
        check_dtype(output_dtype, "output_dtype", FLOAT_DTYPES)
        check_runnable(self._layout_text, dtype, device)

    def _reset_optimizer(self, rate: float | None = None) -> None:
        self._updater.discard()
        if self._optimizer is not None:
            for state in self.flat_optimizer_state().values():
                state.zero_()
            self._step.zero_()
            self._seed.fill_(self._first_seed)
            self._write_rate(self._optimizer.lr if rate is None else rate)

    def _materialize(self, device: Device) -> Tensor:
        """As `to_empty`, whose first call takes seconds to import PyTorch's meta kernels."""
        self._apply(lambda old: torch.empty(old.shape, dtype=old.dtype, device=device), False)
        return self._storage

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Serves `to`, `half`, `to_empty` and the like. A cast takes the rows and the output."""
        storage = self._storage
        was_meta, probe = storage.is_meta, storage.new_empty(0)
        moved = fn(probe)
        output_dtype = fn(storage.new_empty(0, dtype=self._output_dtype)).dtype
        self._check_placement(moved.device, moved.dtype, output_dtype)
        if self._optimizer is not None and fn(self._step.new_empty(0)).dtype != torch.int64:
            raise TypeError("Module.type would cast the step and the seed; use Module.to")
        if moved is not probe or output_dtype != self._output_dtype:
            self._updater.refuse_pending("a cast or a move")
            if self._updater.accumulating:
                raise RuntimeError("EmbeddingTables cannot be cast or moved inside accumulate()")
        keeps_float32 = [self._buffers.get(f"_{name}") for name in (*_STATES, "learning_rate")]

        def convert(tensor: Tensor) -> Tensor:
            if not any(tensor is kept for kept in keeps_float32):
                return fn(tensor)
            bits = tensor.view(torch.int32)  # Casts pass over integers.
            converted = fn(bits)
            return tensor if converted is bits else converted.view(torch.float32)

        super()._apply(convert, recurse)  # type: ignore[no-untyped-call]
        self._output_dtype = output_dtype
        if self._storage is not storage:
            self._updater.layout = ""
            self._renew_updater()
        if was_meta and not moved.is_meta:
            self._reset_optimizer(self._host_rate)
        return self

    def __getstate__(self) -> dict[str, Any]:
        self._updater.refuse_pending("a copy")
        state: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        del state["_updater"]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._renew_updater()

    def _checkpoint_views(self) -> dict[str, Tensor]:
        """The stored format: views by table, so that it does not depend on the layout."""
        views = {
            _checkpoint.VERSION_KEY: torch.tensor(_checkpoint.FORMAT_VERSION, device="cpu"),
            _checkpoint.RULE_KEY: torch.tensor(self.rule, device="cpu"),
        }
        if self._optimizer is not None:
            views |= {"step": self.step, "seed": self.seed}
            views["learning_rate"] = self._learning_rate.detach()
        for table in range(len(self._layout.tables)):
            views[f"tables.{table}.weight"] = self.weight(table)
            for name, state in self.optimizer_state(table).items():
                views[f"tables.{table}.optimizer.{name}"] = state
        return views

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        self._updater.refuse_pending("state_dict")
        super()._save_to_state_dict(destination, prefix, keep_vars)
        del destination[prefix + ("_storage" if self._optimizer is None else "_grad_anchor")]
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
        self._updater.refuse_pending("load_state_dict")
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
                self._materialize(given["tables.0.weight"].device)
            for key, view in self._checkpoint_views().items():
                view.copy_(given[key].detach())
            if self._optimizer is not None:
                self._load_rate(given["learning_rate"])


class _NoOptimizerError(AttributeError, RuntimeError):
    """Properties raise it too, and `hasattr` must pass over them."""
