"""Many embedding tables, looked up in one call and trained inside backward."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor, is_grad_enabled
from torch.compiler import is_compiling
from torch.nn.parallel import DistributedDataParallel

from rowpool import _tables_ops
from rowpool._checks import Device, check_batch, check_table
from rowpool._faults import FaultRecord
from rowpool._internals import is_exporting, is_forward_grad_enabled
from rowpool._layout import Layout, Pooling
from rowpool._lookup import mark_changed
from rowpool._numbers import check_limit, check_rate, integer
from rowpool._placement import Placement
from rowpool.nn._autograd import look_up_through, trained_lookup
from rowpool.nn._blocks import Blocks, Grid, check_bags, check_blocks, make_blocks
from rowpool.nn._compiled import TracedLookup
from rowpool.nn._host_tables import leaves_compiler
from rowpool.nn._rate_optimizer import RateOptimizer
from rowpool.nn._serving import serve, serve_through
from rowpool.nn._table_store import TableStore, state_in
from rowpool.optim import SGD, Optimizer

_DEFAULT_OPTIMIZER = SGD(lr=0.01)


def _choose_seed(seed: int | None) -> int:
    if seed is None:
        return int(torch.empty((), dtype=torch.int64, device="cpu").random_())
    seed = integer(seed, "seed")
    if not -(2**63) <= seed < 2**64:
        raise ValueError(f"seed is {seed}; it must fit in 64 bits")
    return seed if seed < 2**63 else seed - 2**64


def _check_sparse(layout: Layout, optimizer: Optimizer | None, alignment: int) -> None:
    if optimizer is not None:
        raise ValueError("sparse is set, so optimizer must be None")
    if alignment != 1:
        raise ValueError(f"table_alignment is {alignment}; with sparse it must be 1")
    if len(dims := {table.dim for table in layout.tables}) > 1:
        raise ValueError(f"the tables have dims {sorted(dims)}; with sparse they must have one")


class EmbeddingTables(TableStore):
    """Embedding tables that are looked up together, and that backward updates in place.

    Args:
        shapes: `(rows, dim)` of each table.
        feature_tables: The table of each feature. By default each table has one feature.
        pooling: How a bag's rows are combined.
        optimizer: The rule of the update, and its first learning rate. With None nothing is
            updated, and `storage` is a parameter that gets a gradient.
        sparse: Whether that gradient is sparse. All tables must then have one dim.
        max_gradient: Clamps each element of the output's gradient to this magnitude.
        frozen: The tables that do not train.
        dtype: How the rows are stored: float32, float16 or bfloat16.
        output_dtype: The same choice for the output. Autocast does not change it.
        stochastic_rounding: Whether updated 16-bit rows round at random, or to nearest.
        seed: The seed of that rounding. By default it is drawn from PyTorch's generator, as the
            first rows always are.
        table_alignment: Tables start a multiple of so many elements apart. By default 64, or 1
            with no optimizer.
        on_fault: Whether a bad id or offset on a GPU is raised later, or only counted. "repair"
            makes FBGEMM's repairs and counts them, on the CPU too.
        host_tables: The tables that lie in pinned host memory, or True for all.
        cache_fraction: The share of their rows that a GPU caches. It may be given for each table.
        device: A CPU, GPU or meta device.
    """

    def __init__(
        self,
        shapes: Iterable[Sequence[int]],
        *,
        feature_tables: Iterable[int] | None = None,
        pooling: Pooling = "sum",
        optimizer: Optimizer | None = _DEFAULT_OPTIMIZER,
        sparse: bool = False,
        max_gradient: float | None = None,
        frozen: Iterable[int] = (),
        dtype: torch.dtype = torch.float32,
        output_dtype: torch.dtype = torch.float32,
        stochastic_rounding: bool = True,
        seed: int | None = None,
        table_alignment: int | None = None,
        on_fault: Literal["raise", "count", "repair"] = "raise",
        host_tables: bool | Iterable[int] = False,
        cache_fraction: float | Sequence[float] = 0.0,
        device: Device = None,
    ) -> None:
        if not (optimizer is None or (isinstance(optimizer, Optimizer) and optimizer._kind)):
            raise TypeError(f"optimizer is {optimizer!r}; it must be a rule of rowpool.optim")
        faults = FaultRecord.for_option(on_fault, "repair")
        check_limit(max_gradient, "max_gradient")
        if table_alignment is None:  # A parameter has no gaps, which would count in its norm.
            table_alignment = 1 if optimizer is None else Layout.ALIGNMENT
        placement = Placement(host_tables, cache_fraction)
        layout = Layout.pack(shapes, feature_tables, pooling, table_alignment, placement)
        if layout.host and optimizer is None:
            raise ValueError("host_tables needs an optimizer: a gradient would fill the device")
        layout = replace(
            layout,
            bounds="repair" if on_fault == "repair" else "report",
            frozen=frozenset(check_table(table, layout) for table in frozen),
        )
        if sparse:
            _check_sparse(layout, optimizer, table_alignment)
        device = torch.get_default_device() if device is None else torch.device(device)
        super().__init__(layout, optimizer, sparse, dtype, output_dtype, _choose_seed(seed), device)
        self._dims = tuple(layout.tables[table].dim for table in layout.feature_tables)
        self._output_dim = layout.output_columns()
        self._stochastic_rounding = bool(stochastic_rounding)
        self._rule_text = "" if optimizer is None else optimizer._encode(self._stochastic_rounding)
        self._max_gradient = float(max_gradient or 0)
        self._record_in(faults)
        self.reset_parameters()

    def forward(
        self,
        ids: Tensor,
        offsets: Tensor,
        per_sample_weights: Tensor | None = None,
        *,
        blocks: Blocks | None = None,
        out: Tensor | None = None,
    ) -> Tensor:
        """Returns `[batch_size, output_dim]`, or `[len(ids), output_dim]` without pooling.

        Bag `b` of feature `f` is `ids[offsets[i] : offsets[i + 1]]`, where `i` is
        `f * batch_size + b`. Ids from the last offset on are ignored, and -1 adds nothing.
        With `blocks` each feature has its own batch size, and the output is flat; it may be `out`.
        """
        buffers: Any = self._buffers  # Module.__getattr__ takes a microsecond.
        storage = self._storage if self._optimizer is None else buffers["_storage"]
        return self._look_up(storage, ids, offsets, per_sample_weights, blocks, out)

    def prefetch(self, ids: Tensor, offsets: Tensor, *, blocks: Blocks | None = None) -> None:
        """Brings a batch's rows into the cache on the current stream, and locks them there.

        It starts after the work that is already on the streams that use these tables. The forward
        of the same tensors waits for it; any other forward prefetches for itself.
        """
        table = None if blocks is None else check_bags(blocks, offsets, self._dims)._tensor
        if self._host is not None:
            self._host.prefetch(self._layout_text, (ids, offsets, table))

    def blocks(
        self,
        batch_sizes: Grid,
        output_offsets: Grid | None = None,
        *,
        output_size: int | None = None,
    ) -> Blocks:
        """Describes a batch whose features have their own sizes. It does not wait for the device.

        Both grids are `[features]` or `[features][parts]`. By default the output holds part after
        part, and within a part feature after feature, each as a `[batch size, dim]` matrix.
        """
        if self._layout.pooling == "none":
            raise ValueError('blocks need pooling, but it is "none"')
        device = self._storage.device
        return make_blocks(self._dims, batch_sizes, output_offsets, output_size, device)

    @property
    def output_dim(self) -> int:
        """The output's columns: the sum of the features' dims, or the widest without pooling."""
        return self._output_dim

    @property
    def learning_rate(self) -> float:
        """The current learning rate. Reading it waits for the device."""
        self._need_optimizer("learning_rate")
        return self._exact_rate() if self._learning_rate.is_meta else self._learning_rate.item()

    @property
    def optimizer(self) -> Optimizer | None:
        """The rule and its current settings, `lr` among them. It waits for the device."""
        return None if self._optimizer is None else replace(self._optimizer, lr=self._exact_rate())

    @property
    def frozen(self) -> tuple[int, ...]:
        return tuple(sorted(self._layout.frozen))

    @property
    def pending(self) -> int:
        """The calls whose gradients `accumulate` has kept."""
        return len(self._updater.kept)

    def set_learning_rate(self, learning_rate: float | Tensor) -> None:
        """Writes the rate in place on the current stream, so captured graphs follow it."""
        self._need_optimizer("learning_rate")
        if isinstance(learning_rate, Tensor):
            if shape := list(learning_rate.shape):
                raise ValueError(f"learning_rate has shape {shape}; it must be 0-d")
            if not learning_rate.is_cpu or is_compiling():  # Reading a GPU's would wait for it.
                self._learning_rate.copy_(learning_rate.detach())
                self._host_rate = None
                return
            learning_rate = learning_rate.item()
        check_rate(learning_rate, "learning_rate")
        self._write_rate(learning_rate)

    def set_optimizer(self, optimizer: Optimizer) -> None:
        """Takes other settings of the same rule, `lr` among them, and keeps the state."""
        rule = type(self._need_optimizer("rule"))
        if not isinstance(optimizer, rule):
            raise TypeError(f"optimizer is {optimizer!r}; the state is that of {rule.__name__}")
        self._optimizer, self._rule_text = optimizer, optimizer._encode(self._stochastic_rounding)
        self.set_learning_rate(optimizer.lr)

    def as_optimizer(self) -> torch.optim.Optimizer:
        """A view of the learning rate for `torch.optim.lr_scheduler`. Its `step` is `update`."""
        rate = self._exact_rate()
        if self._host_rate is not None:
            self._host_rate = rate
        return RateOptimizer(self, rate)

    def freeze(self, table: int, frozen: bool = True) -> None:
        """Stops or resumes one table's training, from the next forward on."""
        tables, chosen = self._layout.frozen, {check_table(table, self._layout)}
        if (wanted := tables | chosen if frozen else tables - chosen) != tables:
            self._updater.refuse_pending("freeze")
            self._set_layout(replace(self._layout, frozen=wanted))

    def accumulate(self) -> AbstractContextManager[None]:
        """Inside it backward only keeps its gradients, for the first backward outside it."""
        return self._updater.accumulate()

    def update(self) -> None:
        """Makes one update of the gradients that `accumulate` has kept, if there are any."""
        self._need_optimizer("update")
        settings = (self._layout_text, self._rule_text, self._max_gradient)
        self._updater.update((*settings, *state_in(self._buffers)))

    def discard(self) -> None:
        """Drops the gradients that `accumulate` has kept."""
        self._updater.discard()

    def extra_repr(self) -> str:
        layout = self._layout
        return (
            f"tables={len(layout.tables)}, features={len(layout.feature_tables)}, "
            f"rows={self._first_rows[-1]}, output_dim={self.output_dim}, "
            f"pooling={layout.pooling!r}, optimizer={self._optimizer}, dtype={self._storage.dtype}"
        )

    def _look_up(
        self,
        storage: Tensor,
        ids: Tensor,
        offsets: Tensor,
        weights: Tensor | None,
        blocks: Blocks | None,
        out: Tensor | None,
    ) -> Tensor:
        dtype = self._output_dtype
        if blocks is not None or out is not None:
            check_blocks(blocks, out, offsets, self._dims, dtype)
        if self._host is not None and leaves_compiler(ids):
            return self._look_up_eagerly(storage, ids, offsets, weights, blocks, out)
        parameters: Any = self._parameters
        updater = None if self._optimizer is None else self._updater
        leaf = storage if updater is None else parameters["_grad_anchor"]
        trains, compiling = leaf.requires_grad, is_compiling()
        if not (is_grad_enabled() and (trains or _requires_grad(weights) or _requires_grad(out))):
            # A reentrant checkpoint runs it inside a Function's forward, and again in backward.
            if trains and updater and not (compiling or is_forward_grad_enabled()):
                updater.unticketed += not torch.is_inference_mode_enabled()
            return self._serve(storage, ids, offsets, weights, blocks, out)

        state = (storage,) if updater is None else state_in(self._buffers)
        target = (self._layout_text, self._rule_text, self._max_gradient, *state)
        if trains and updater and DistributedDataParallel._active_ddp_module is not None:
            self._refuse_broadcast(DistributedDataParallel._active_ddp_module)
        if not compiling:
            call = (self._faults, target, updater, ids, offsets, dtype, blocks)
            return trained_lookup(out, leaf, weights, call)
        if is_exporting():
            weights = None if weights is None else weights.detach()
            return self._serve(storage.detach(), ids, offsets, weights, blocks, out)
        if trains and storage.dim() == 2:
            torch._dynamo.graph_break(msg="torch.compile cannot make a sparse gradient")
            return self._look_up_eagerly(storage, ids, offsets, weights, blocks, out)
        return self._trace(leaf, target, ids, offsets, weights, blocks, out)

    def _look_up_eagerly(self, *arguments: Any) -> Tensor:
        output: Tensor = torch.compiler.disable(self._look_up)(*arguments)
        return output

    def _trace(
        self,
        leaf: Tensor,
        target: _tables_ops.Target,
        ids: Tensor,
        offsets: Tensor,
        weights: Tensor | None,
        blocks: Blocks | None,
        out: Tensor | None,
    ) -> Tensor:
        check_batch(ids, offsets, weights.detach() if isinstance(weights, Tensor) else weights)
        updates = self._optimizer is not None and leaf.requires_grad
        updater = (self._updater.number, self._updater.holds) if updates else (None, False)
        if self._optimizer is None:
            target = (*target[:3], leaf.detach())
        dtype, base, table, size = self._output_dtype, out, None, 0
        if blocks is not None:
            if out is None and blocks._has_gaps:
                base = blocks._new_output(dtype)
            table, size = blocks._tensor, blocks.output_size or 0 if base is None else base.numel()
        needs = (_requires_grad(out), leaf.requires_grad, _requires_grad(weights))
        record = self._faults.traced_number()
        call = (record, target, *updater, needs, ids, offsets, dtype, table, size)
        weights = None if weights is None else weights.float()
        output: Tensor = TracedLookup.apply(base, leaf, weights, call)  # type: ignore[no-untyped-call]
        return output if out is None else out.copy_(output)

    def _serve(
        self,
        storage: Tensor,
        ids: Tensor,
        offsets: Tensor,
        weights: Tensor | None,
        blocks: Blocks | None,
        out: Tensor | None,
    ) -> Tensor:
        faults, layout, dtype = self._faults, self._layout_text, self._output_dtype
        if blocks is None:
            route = serve if self._host is None else partial(serve_through, self._host)
            return route(faults, layout, storage, ids, offsets, weights, dtype, None)
        output = blocks._new_output(dtype) if out is None else out
        batch = (layout, storage, ids, offsets, weights)
        if is_compiling():
            check_batch(ids, offsets, weights)
            record = faults.traced_number()
            _tables_ops.traced_forward_blocks(*batch, blocks._tensor, output, False, record, False)
        else:
            look_up_through(self._host, faults, *batch, dtype, blocks._tensor, output, False)
            mark_changed(output)
        return output

    def _replicate_for_data_parallel(self) -> Any:
        if self._optimizer is not None:
            raise RuntimeError(
                "EmbeddingTables cannot run inside DataParallel, which would update copies of the "
                "rows and then drop them. Keep the tables outside it, or give them optimizer=None"
            )
        return super()._replicate_for_data_parallel()  # type: ignore[no-untyped-call]

    def _refuse_broadcast(self, parallel: DistributedDataParallel) -> None:
        if (
            parallel.broadcast_buffers
            and len(self._layout.frozen) < len(self._layout.tables)
            and any(buffer is self._storage for buffer in parallel.modules_buffers)
        ):
            raise RuntimeError(
                "EmbeddingTables cannot train inside DistributedDataParallel, which would "
                "overwrite every rank's rows with rank 0's. Keep the tables outside it, freeze "
                "them, give them optimizer=None, or pass broadcast_buffers=False for each rank to "
                "train its own rows"
            )


def _requires_grad(tensor: object) -> bool:
    if not isinstance(tensor, Tensor):
        return False
    # PyTorch 2.10's compiler misses that a write in place has set the flag, but sees it in a view.
    return (tensor.view_as(tensor) if is_compiling() else tensor).requires_grad
