"""Rowpool's tables and its peers', behind one interface."""

import importlib
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar

import torch

import rowpool
from rowpool.bench.report import ADAPTER, FBGEMM, ROWPOOL, TORCH
from rowpool.bench.workloads import EPSILON, LEARNING_RATE, Batch, Workload, join, stack


class MissingError(Exception):
    """A peer is not installed, or not for this device."""


def import_fbgemm(module: str, device: torch.device) -> Any:
    logging.disable(logging.WARNING)  # It logs a page of warnings on import.
    try:
        package = importlib.import_module(FBGEMM)
        found = importlib.import_module(f"{FBGEMM}.{module}")
    except (ImportError, OSError) as error:
        raise MissingError(str(error)) from None
    finally:
        logging.disable(logging.NOTSET)
    if device.type == "cuda" and package.__variant__ == "cpu":
        raise MissingError("the installed build is CPU-only")
    return found


class Contender(ABC):
    """One library's tables. The inputs of its calls are prepared ahead.

    Only Rowpool's follow a workload's optimizer and varied batch; the others have T's.
    """

    name: ClassVar[str]
    step_is_capturable: ClassVar[bool] = True

    weights: Sequence[torch.Tensor]  # Live views, one a table.
    states: Sequence[dict[str, torch.Tensor]]

    def __init__(self, work: Workload, device: torch.device) -> None:
        self.work = work
        self._make_tables(work, device)

    def steps_taken(self) -> int:
        """For the optimizers that count them."""
        return 0

    @abstractmethod
    def _make_tables(self, work: Workload, device: torch.device) -> None: ...

    @abstractmethod
    def forward_call(self, batch: Batch) -> Callable[[], Any]: ...

    @abstractmethod
    def step_call(self, batch: Batch, gradient: torch.Tensor) -> Callable[[], None]: ...

    @abstractmethod
    def split_output(self, output: Any) -> Sequence[torch.Tensor]:
        """What a forward call returned, as one [batch_size, dim] tensor a table."""


class FusedModule(Contender):
    """A module that looks up all the tables at once, and updates them in backward."""

    module: torch.nn.Module

    def forward_call(self, batch: Batch) -> Callable[[], torch.Tensor]:
        return partial(self.module, *join(batch))

    def step_call(self, batch: Batch, gradient: torch.Tensor) -> Callable[[], None]:
        forward = self.forward_call(batch)
        return lambda: torch.autograd.backward(forward(), gradient)

    def split_output(self, output: torch.Tensor) -> Sequence[torch.Tensor]:
        return self.work.split(output)


class Rowpool(FusedModule):
    name = ROWPOOL
    module: rowpool.nn.EmbeddingTables

    def _make_tables(self, work: Workload, device: torch.device) -> None:
        self.module = tables = rowpool.nn.EmbeddingTables(
            [(table.rows, table.dim) for table in work.tables],
            optimizer=work.optimizer,
            dtype=work.dtype,
            device=device,
        )
        numbers = range(len(work.tables))
        self.weights = [tables.weight(number) for number in numbers]
        self.states = [tables.optimizer_state(number) for number in numbers]

    def forward_call(self, batch: Batch) -> Callable[[], torch.Tensor]:
        if not self.work.varied_batch:
            return super().forward_call(batch)
        return partial(self.module, *join(batch), blocks=self.module.blocks(self.work.batch_sizes))

    def steps_taken(self) -> int:
        return int(self.module.step)


class Fbgemm(FusedModule):
    """FBGEMM's training module, with its defaults."""

    name = FBGEMM

    def _library(self, device: torch.device) -> Any:
        return import_fbgemm("split_table_batched_embeddings_ops_training", device)

    def _make_tables(self, work: Workload, device: torch.device) -> None:
        training = self._library(device)
        if device.type == "cuda":
            place = (training.EmbeddingLocation.DEVICE, training.ComputeDevice.CUDA)
        else:
            place = (training.EmbeddingLocation.HOST, training.ComputeDevice.CPU)
        self.module = tables = training.SplitTableBatchedEmbeddingBagsCodegen(
            [(table.rows, table.dim, *place) for table in work.tables],
            weights_precision=training.SparseType.from_dtype(work.dtype),
            optimizer=training.OptimType.EXACT_ROWWISE_ADAGRAD,
            learning_rate=LEARNING_RATE,
            eps=EPSILON,
            device=device,
        )
        self.weights = tables.split_embedding_weights()
        self.states = tables.get_optimizer_state()


class Adapter(Fbgemm):
    """Rowpool's module of the same name."""

    name = ADAPTER

    def _library(self, device: torch.device) -> Any:  # noqa: ARG002
        return rowpool.compat.fbgemm


class Torch(Contender):
    """One embedding_bag call for all the tables of a width. The outputs are left unjoined."""

    name = TORCH
    step_is_capturable = False  # Coalescing a sparse gradient waits for the device.

    def _make_tables(self, work: Workload, device: torch.device) -> None:
        self._groups = list(work.tables_by_dim().values())
        self._stacked_weights, self._stacked_states = [], []
        for numbers in self._groups:
            rows, dim = sum(self._rows(numbers)), work.dims[numbers[0]]
            weight = torch.empty(rows, dim, dtype=work.dtype, device=device)
            self._stacked_weights.append(weight)
            self._stacked_states.append(torch.zeros(rows, device=device))
        self.weights = self._unstack(self._stacked_weights, self._rows)
        self.states = [{"sum": one} for one in self._unstack(self._stacked_states, self._rows)]

    def forward_call(self, batch: Batch) -> Callable[[], list[torch.Tensor]]:
        inputs = list(zip(self._stacked_weights, self._inputs(batch), strict=True))
        return lambda: [_pool(weight, *bags) for weight, bags in inputs]

    def step_call(self, batch: Batch, gradient: torch.Tensor) -> Callable[[], None]:
        parts = torch.split(gradient.to(self.work.dtype), self.work.dims, dim=1)
        gradients = [torch.cat([parts[number] for number in numbers]) for numbers in self._groups]
        inputs = self._inputs(batch)

        def step() -> None:
            for k, (ids, offsets) in enumerate(inputs):
                weight, state = self._stacked_weights[k], self._stacked_states[k]
                leaf = weight.detach().requires_grad_()
                (sparse,) = torch.autograd.grad(_pool(leaf, ids, offsets), leaf, gradients[k])
                _apply_adagrad(weight, state, sparse.float().coalesce())

        return step

    def split_output(self, output: list[torch.Tensor]) -> Sequence[torch.Tensor]:
        return self._unstack(output, lambda numbers: [self.work.batch_size] * len(numbers))

    def _rows(self, numbers: list[int]) -> list[int]:
        return [self.work.tables[number].rows for number in numbers]

    def _inputs(self, batch: Batch) -> list[tuple[torch.Tensor, torch.Tensor]]:
        return [join(stack(self.work, batch, numbers)) for numbers in self._groups]

    def _unstack(
        self, stacked: list[torch.Tensor], sizes: Callable[[list[int]], list[int]]
    ) -> list[torch.Tensor]:
        parts: dict[int, torch.Tensor] = {}
        for numbers, tensor in zip(self._groups, stacked, strict=True):
            parts.update(zip(numbers, torch.split(tensor, sizes(numbers)), strict=True))
        return [parts[number] for number in sorted(parts)]


def _pool(weight: torch.Tensor, ids: torch.Tensor, offsets: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.embedding_bag(
        ids, weight, offsets, mode="sum", sparse=True, include_last_offset=True
    )


def _apply_adagrad(weight: torch.Tensor, state: torch.Tensor, gradient: torch.Tensor) -> None:
    rows, summed = gradient.indices()[0], gradient.values()
    state.index_add_(0, rows, summed.square().mean(1))
    factor = LEARNING_RATE / (state[rows].sqrt() + EPSILON)
    moved = torch.addcmul(weight.index_select(0, rows), factor[:, None], summed, value=-1)
    weight.index_copy_(0, rows, moved.to(weight.dtype))


PEERS: list[type[Contender]] = [Fbgemm, Torch]
