"""The rows and the optimizer's state of `EmbeddingTables`: their views, moves and checkpoints."""

import itertools
from array import array
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any, ClassVar, Self

import torch
from torch import Tensor
from torch.compiler import is_compiling

from rowpool._checks import FLOAT_DTYPES, Device, check_dtype, check_runnable, check_table
from rowpool._huge_pages import allocate, in_huge_pages
from rowpool._layout import Layout
from rowpool.nn import _checkpoint
from rowpool.nn._host_tables import MOMENTS, HostTables
from rowpool.nn._table_module import TableModule, emptied_on
from rowpool.nn._updater import Updater
from rowpool.optim import Optimizer

_STATES = ("row_state", *MOMENTS)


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


class TableStore(TableModule):
    format_version = _checkpoint.FORMAT_VERSION
    _caches_moments: ClassVar[bool] = True
    _layout: Layout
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
        self._first_elements, elements = [], [0, 0]  # In the device's moments, and the host's.
        for table, (rows, dim, _) in enumerate(tables):
            self._first_elements.append(elements[table in layout.host])
            elements[table in layout.host] += rows * dim
        self._optimizer, self._output_dtype, self._first_seed = optimizer, output_dtype, seed
        self._host = None
        if layout.host:
            sizes = {field: elements[1] for field in MOMENTS if field in self._states().values()}
            sizes["storage"] = layout.storage_end(on_host=True)
            like = torch.empty(0, dtype=dtype, device=device)
            self._host = HostTables(self._layout_text, like, sizes, self._caches_moments)
        self._renew_updater()
        if optimizer is None:
            shape = (self._first_rows[-1], tables[0].dim) if sparse else (tables[-1].end,)
            self._storage = torch.nn.Parameter(allocate(shape, dtype, device))
            return

        def add_buffer(name: str, shape: tuple[int, ...] | None, dtype: torch.dtype) -> None:
            buffer = None if shape is None else allocate(shape, dtype, device)
            self.register_buffer(name, buffer, persistent=False)  # See _live_state.

        add_buffer("_storage", (layout.storage_end(on_host=False),), dtype)
        add_buffer("_step", (), torch.int64)
        add_buffer("_seed", (), torch.int64)
        add_buffer("_learning_rate", (), torch.float32)
        used = optimizer._states.values()
        # torch.export miscounts a root module's buffers unless those that are None come last.
        for field in sorted(_STATES, key=lambda field: field not in used):
            size = self._first_rows[-1] if field == "row_state" else elements[0]
            add_buffer(f"_{field}", (size,) if field in used else None, torch.float32)
        # A parameter, so that requires_grad_(False) freezes the tables and graph helpers find it.
        self._grad_anchor = torch.nn.Parameter(torch.empty(0, dtype=output_dtype, device=device))

    @property
    def output_dtype(self) -> torch.dtype:
        return self._output_dtype

    @property
    def storage(self) -> Tensor:
        """The device's rows, live. With `optimizer=None` it is the parameter with the gradient."""
        return self._storage if self._optimizer is None else self._storage.detach()

    @property
    def storage_offsets(self) -> tuple[int, ...]:
        """The element at which each table starts, in `storage` or among the host tables."""
        return tuple(table.start for table in self._layout.tables)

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

    def weight(self, table: int) -> Tensor:
        """A live, writable `[rows, dim]` view of one table. For a cached one, see `flush`."""
        table = check_table(table, self._layout)
        self._uncache(table)
        return self._view(table, "storage")

    def flat_optimizer_state(self) -> dict[str, Tensor]:
        """Live views of the optimizer's state, each table after table with no gaps.

        The moments leave out the host tables.
        """
        return {name: getattr(self, f"_{field}").detach() for name, field in self._states().items()}

    def optimizer_state(self, table: int) -> dict[str, Tensor]:
        """Live, writable views of one table's optimizer state, each `[rows]` or `[rows, dim]`."""
        table, states = check_table(table, self._layout), self._states()
        if self._caches_moments and any(field in MOMENTS for field in states.values()):
            self._uncache(table)
        return {name: self._view(table, field) for name, field in states.items()}

    def reset_parameters(self) -> None:
        """Draws new standard normal rows, and starts the optimizer again."""
        self._storage.detach().normal_()
        if self._host is not None:
            self._discard_cache()
            self._flat("storage", on_host=True).normal_()
        self._reset_optimizer()

    def _flat(self, field: str, on_host: bool, for_cpu: bool = False) -> Tensor:
        """The "storage" or a state, of the tables that lie there. It is empty if none does."""
        own: Tensor = getattr(self, f"_{field}").detach().view(-1)
        if not on_host:
            return own
        if self._host is None or field not in self._host.buffers:
            return own.new_empty(0)
        buffer = self._host.buffers[field]
        return buffer.on_cpu if for_cpu else buffer.on_device

    def _view(self, table: int, field: str, for_cpu: bool = False) -> Tensor:
        rows, dim, start = self._layout.tables[table]
        if field == "row_state":
            return self._flat(field, False).narrow(0, self._first_rows[table], rows).detach()
        start = start if field == "storage" else self._first_elements[table]
        flat = self._flat(field, table in self._layout.host, for_cpu)
        return flat[start : start + rows * dim].view(rows, dim).detach()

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

    def _need_optimizer(self, name: str) -> Optimizer:
        if self._optimizer is None:
            raise _NoOptimizerError(f"with optimizer=None, EmbeddingTables has no {name}")
        return self._optimizer

    def _set_layout(self, layout: Layout) -> None:
        super()._set_layout(layout)
        self._updater.layout = self._layout_text

    def _renew_updater(self) -> None:
        self._updater = Updater(self._layout_text, self._buffers, self._parameters, self._host)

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
            for field, on_host in itertools.product(self._states().values(), (False, True)):
                self._flat(field, on_host).zero_()
            self._step.zero_()
            self._seed.fill_(self._first_seed)
            self._write_rate(self._optimizer.lr if rate is None else rate)

    def _materialize(self, device: Device) -> None:
        self._apply(emptied_on(device), False)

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
                return in_huge_pages(fn(tensor))
            bits = tensor.view(torch.int32)  # Casts pass over integers.
            converted = in_huge_pages(fn(bits))
            return tensor if converted is bits else converted.view(torch.float32)

        self._convert(fn, convert, recurse)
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

    def _live_state(self) -> dict[str, Tensor]:
        """The stored format: views by table, so that it does not depend on the layout."""
        views = {
            _checkpoint.VERSION_KEY: torch.tensor(_checkpoint.FORMAT_VERSION, device="cpu"),
            _checkpoint.RULE_KEY: torch.tensor(self.rule, device="cpu"),
        }
        if self._optimizer is not None:
            views |= {"step": self.step, "seed": self.seed}
            views["learning_rate"] = self._learning_rate.detach()
        self._settle()
        for table in range(len(self._layout.tables)):
            views[f"tables.{table}.weight"] = self._view(table, "storage", for_cpu=True)
            for name, field in self._states().items():
                views[f"tables.{table}.optimizer.{name}"] = self._view(table, field, for_cpu=True)
        return views

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        self._updater.refuse_pending("state_dict")
        super()._save_to_state_dict(destination, prefix, keep_vars)
        del destination[prefix + ("_storage" if self._optimizer is None else "_grad_anchor")]
        destination.update({prefix + key: view for key, view in self._live_state().items()})

    def _load_from_state_dict(self, *arguments: Any, **keywords: Any) -> None:
        self._updater.refuse_pending("load_state_dict")
        super()._load_from_state_dict(*arguments, **keywords)

    def _check_state(self, given: dict[str, Any], prefix: str) -> Callable[[], None]:
        _checkpoint.check_version(given, prefix, self.format_version)
        if mismatches := _checkpoint.find_mismatches(self._live_state(), given, prefix):
            raise ValueError("\n\t".join(mismatches))  # As PyTorch joins its own.
        return partial(self._load, given)

    def _load(self, given: dict[str, Any]) -> None:
        if self._storage.is_meta:
            self._materialize(given["step" if self._host else "tables.0.weight"].device)
        for key, view in self._live_state().items():
            view.copy_(given[key].detach())
        if self._optimizer is not None:
            self._load_rate(given["learning_rate"])


class _NoOptimizerError(AttributeError, RuntimeError):
    """Properties raise it too, and `hasattr` must pass over them."""
