"""The I workloads: many quantized tables in one call."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch

import rowpool
from rowpool.bench.family import Family, Options, time_checked
from rowpool.bench.limit import measure_limits
from rowpool.bench.memory import release_memory
from rowpool.bench.peers import MissingError, import_fbgemm
from rowpool.bench.reference import check_quantized
from rowpool.bench.report import ADAPTER, FBGEMM, LIMIT, ROWPOOL, TORCH, Result, tabulate_with_means
from rowpool.bench.timing import Round
from rowpool.bench.torch_quantized import TorchQuantized
from rowpool.bench.workloads import (
    QUANTIZED_WORKLOADS,
    ROW_ALIGNMENT,
    Bags,
    Batch,
    QuantizedWorkload,
    draw_batches,
    join,
)

TORCH_NOTE = "its integer rows give float32, twice the bytes; without pooling it takes bags of one"
# What each id may add to the error of a sum: on a GPU, FBGEMM decodes in float16.
FLOAT32_ERROR, FLOAT16_ERROR = 1e-5, 2e-3

# A module, and live views of the padded rows of each of its tables.
Served = tuple[torch.nn.Module, list[torch.Tensor]]


def _quantized_tables(work: QuantizedWorkload, device: torch.device) -> Served:
    tables = rowpool.nn.QuantizedTables(
        [(table.rows, table.dim) for table in work.tables],
        work.row_format.replace("fp", "float"),
        pooling="sum" if work.pooled else "none",
        output_dtype=work.dtype,
        row_alignment=ROW_ALIGNMENT,
        device=device,
    )
    return tables, [tables.padded_rows(number) for number in range(len(work.tables))]


def _like_fbgemm(library: Any, work: QuantizedWorkload, device: torch.device) -> Served:
    """With FBGEMM's defaults, which check the bounds and give float16."""
    kind = library.SparseType(work.row_format)
    location = library.EmbeddingLocation["DEVICE" if device.type == "cuda" else "HOST"]
    tables = library.IntNBitTableBatchedEmbeddingBagsCodegen(
        [("", table.rows, table.dim, kind, location) for table in work.tables],
        pooling_mode=library.PoolingMode["SUM" if work.pooled else "NONE"],
        row_alignment=ROW_ALIGNMENT,
        device=device,
    )
    tables.initialize_weights()
    return tables, [rows for rows, _ in tables.split_embedding_weights(split_scale_shifts=False)]


def _fbgemm(work: QuantizedWorkload, device: torch.device) -> Served:
    library = import_fbgemm("split_table_batched_embeddings_ops_inference", device)
    return _like_fbgemm(library, work, device)


CONTENDERS: dict[str, Callable[[QuantizedWorkload, torch.device], Served]] = {
    ROWPOOL: _quantized_tables,
    ADAPTER: partial(_like_fbgemm, rowpool.compat.fbgemm),
    FBGEMM: _fbgemm,
}


def _fill(tables: list[torch.Tensor], row_format: str) -> None:
    """With values from -1 to 1, in place. Each row has a scale and a bias of its own."""
    top_code = 255 if row_format == "int8" else 15
    for rows in tables:
        halves = rows.view(torch.float16)
        if row_format == "fp16":
            halves.uniform_(-1, 1)
        else:
            rows.view(torch.int64).random_(-(2**63), None)
            halves[:, 0].uniform_(1 / top_code, 1.5 / top_code)
            halves[:, 1].uniform_(-1, -0.5)


def _checked(
    contender: str, work: QuantizedWorkload, batches: list[Batch], device: torch.device
) -> Round[torch.Tensor]:
    module, tables = CONTENDERS[contender](work, device)
    _fill(tables, work.row_format)
    calls = Round([partial(module, *join(batch)) for batch in batches], device)
    calls.run()
    error = FLOAT16_ERROR if (contender, device.type) == (FBGEMM, "cuda") else FLOAT32_ERROR
    check_quantized(work, tables, batches[-1], calls.outputs[-1], error)
    return calls


def _checked_torch(
    work: QuantizedWorkload, batches: list[Batch], device: torch.device
) -> Round[torch.Tensor]:
    _, tables = _quantized_tables(work, device)
    _fill(tables, work.row_format)
    peer = TorchQuantized(work, tables)
    calls = Round([peer.call(batch) for batch in batches], device)
    calls.run()
    check_quantized(work, tables, batches[-1], peer.joined(calls.outputs[-1]), FLOAT32_ERROR)
    return calls


def _measure(name: str, work: QuantizedWorkload, options: Options) -> Iterator[Result]:
    if "forward" not in options.phases:
        return
    device = options.device
    batches = [
        [Bags(ids.int(), lengths) for ids, lengths in batch] for batch in draw_batches(work, device)
    ]
    wanted = {ROWPOOL: True, ADAPTER: options.other_routes, FBGEMM: options.peers}
    checks: dict[str, Callable[..., Round[torch.Tensor]]] = {
        contender: partial(_checked, contender) for contender in CONTENDERS if wanted[contender]
    }
    if options.peers and device.type == "cpu":
        checks[TORCH] = _checked_torch
    for contender, check in checks.items():
        checked = partial(check, work, batches, device)
        try:
            with torch.no_grad():
                result = time_checked(name, "forward", contender, checked)
        except MissingError as error:
            result = Result(name, "forward", contender, "missing", note=str(error))
        yield replace(result, note=result.note or TORCH_NOTE) if contender == TORCH else result
        release_memory()
    if options.limit:
        yield Result(name, "forward", LIMIT, "ok", measure_limits(work, batches, device)["forward"])


FAMILY = Family(QUANTIZED_WORKLOADS, _measure, tabulate_with_means)
