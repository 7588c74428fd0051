"""The table-batched lookup that has no backward. Its eager route is written for host time."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.fx import Proxy

from rowpool import _ops
from rowpool._checks import check_batch, check_sample_weights
from rowpool._faults import PAST_FAULT, FaultRecord, raise_as_torch_does
from rowpool._internals import is_tracing
from rowpool._lookup import SCALAR_TYPES
from rowpool._tables_ops import forward as _eager
from rowpool.nn._host_tables import HostTables, leaves_compiler


def serve(
    faults: FaultRecord,
    layout: str,
    storage: Tensor,
    ids: Tensor,
    offsets: Tensor,
    weights: Tensor | None,
    dtype: torch.dtype,
    remapping: Tensor | None,
    *host: Tensor,
) -> Tensor:
    """A plain eager call leaves the checks and the poll for past faults to the operator."""
    if not (
        is_compiling() or type(ids) is not Tensor or type(offsets) is not Tensor or is_tracing()
    ):
        if weights is not None and (type(weights) is not Tensor or weights.requires_grad):
            check_sample_weights(weights)
        try:
            output: Tensor = _eager(
                layout,
                storage,
                ids,
                offsets,
                weights,
                SCALAR_TYPES[dtype],
                faults.number,
                faults.polls,
                remapping,
                *host,
            )
        except (IndexError, MemoryError) as error:
            raise_as_torch_does(error)
        except (ValueError, RuntimeError) as error:
            if PAST_FAULT not in str(error):
                check_batch(ids, offsets, weights)  # It has the better message for a wrong type.
                raise
        else:
            return output

    arguments = (layout, storage, ids, offsets, weights, dtype)
    if not is_compiling() and (isinstance(ids, Proxy) or is_tracing()):
        # No overload is named, since TorchScript could not compile an fx graph that named one.
        operator: Callable[..., Tensor] = torch.ops.rowpool.tables_forward
        return operator(*arguments, faults.portable_number, False, remapping)
    check_batch(ids, offsets, weights)
    try:
        checked: Tensor = _ops.tables_forward(
            *arguments, faults.begin_forward(), False, remapping, *host
        )
    except MemoryError as error:
        raise_as_torch_does(error)
    return checked


def serve_through(host: HostTables, faults: FaultRecord, *arguments: Any) -> Tensor:
    """`serve`, where some tables are in host memory."""
    layout, _, ids, offsets, _, _, remapping = arguments
    if leaves_compiler(ids):
        output: Tensor = torch.compiler.disable(serve_through)(host, faults, *arguments)
        return output
    with host.looking_up(layout, (ids, offsets, None), remapping):
        return serve(faults, *arguments, *host.for_reading)
