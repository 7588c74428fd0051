"""Random shapes for each operator, which take a GPU from microseconds to milliseconds."""

import math
from collections.abc import Sequence
from dataclasses import replace
from random import Random

import torch

from rowpool.bench.bags import BagWorkload
from rowpool.bench.gather import Gather
from rowpool.bench.rope_workloads import Rope
from rowpool.bench.workloads import MEAN_JAGGED_LENGTH, QuantizedWorkload, Table, Workload

FLOATS = (torch.float32, torch.float16, torch.bfloat16)
USUAL_DIMS = (4, 8, 16, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024)
MOST_STORED_BYTES, MOST_ROWS = 2**31, 2**23
LEAST_ELEMENTS, MOST_ELEMENTS = 2**19, 2**27  # That a call looks up or rotates.
MOST_IDS, MOST_BATCH = 2**22, 2**18


def tables(draw: Random) -> Workload:
    specs, batch_size = _batch(draw, _spread(draw, 1, 64))
    work = Workload("", specs, batch_size, draw.choice(FLOATS), skewed=draw.random() < 0.5)
    return replace(work, summary=_describe(work, _name(work.dtype)))


def quantized(draw: Random) -> QuantizedWorkload:
    pooled = draw.random() < 0.8
    specs, batch_size = _batch(draw, _spread(draw, 1, 64), mixes=pooled)
    work = QuantizedWorkload(
        "",
        [table._replace(dim=table.dim + table.dim % 2) for table in specs],
        batch_size,
        skewed=draw.random() < 0.5,
        row_format=draw.choice(["fp16", "int8", "int4"]),
        pooled=pooled,
    )
    return replace(work, summary=_describe(work, work.row_format + ("" if pooled else " unpooled")))


def bags(draw: Random) -> BagWorkload:
    specs, batch_size = _batch(draw, 1)
    mode = draw.choice(["sum", "sum", "mean", "max"])
    weighted = mode == "sum" and draw.random() < 0.5
    work = BagWorkload(
        "",
        specs,
        batch_size,
        draw.choice(FLOATS),
        draw.random() < 0.5,
        mode=mode,
        weighted=weighted,
    )
    kind = f"{_name(work.dtype)} {'weighted' if weighted else mode}"
    return replace(work, summary=_describe(work, kind))


def embedding(draw: Random) -> Gather:
    dim = _dim(draw) * draw.choice([1, 1, 4])
    return replace(_gather(draw, 1, dim), has_step=True)


def index_select(draw: Random) -> Gather:
    inner = draw.choice([1, _spread(draw, 2, 64), _dim(draw), _dim(draw)])
    return _gather(draw, draw.choice([1, _spread(draw, 2, 4096), _spread(draw, 2, 4096)]), inner)


def rope(draw: Random) -> Rope:
    head_dim = draw.choice([32, 64, 64, 80, 96, 128, 128, 128, 192, 256])
    kv_heads = draw.choice([1, 2, 4, 8, 8, 12, 32])
    q_heads = kv_heads * draw.choice([1, 2, 4, 7, 8, 16] if kv_heads < 12 else [1, 2])
    tokens = _spread(draw, LEAST_ELEMENTS, MOST_ELEMENTS // 2) // ((q_heads + kv_heads) * head_dim)
    transposed = draw.random() < 0.25
    work = Rope(
        "",
        tokens + -tokens % 8 if transposed else tokens,
        head_dim=head_dim,
        rotary_dim=head_dim // draw.choice([1, 1, 1, 2, 4]),
        interleaved=draw.random() < 0.3,
        inplace=draw.random() < 0.6,
        transposed=transposed,
        has_table=draw.random() < 0.7,
        q_heads=q_heads,
        kv_heads=kv_heads,
        dtype=draw.choice(FLOATS),
    )
    facts = {
        "interleaved": work.interleaved,
        "in place": work.inplace,
        "transposed": transposed,
        "no table": not work.has_table,
    }
    heads = f"{q_heads} + {kv_heads} heads of {head_dim} {_name(work.dtype)}"
    parts = [f"{work.tokens} tokens", heads, f"{work.rotary_dim} rotated"]
    return replace(work, summary=", ".join(parts + [fact for fact in facts if facts[fact]]))


def _spread(draw: Random, least: int, most: int) -> int:
    """Each order of magnitude is as likely."""
    return int(math.exp(draw.uniform(math.log(least), math.log(max(least, most) + 1))))


def _dim(draw: Random) -> int:
    return draw.choice(USUAL_DIMS) if draw.random() < 0.6 else _spread(draw, 1, 2048)


def _rows(draw: Random, row_elements: int) -> int:
    most = min(MOST_ROWS, MOST_STORED_BYTES // (row_elements * torch.float32.itemsize))
    return _spread(draw, max(2, most // 256), most)


def _length(draw: Random) -> int | None:
    return draw.choice([1, None, _spread(draw, 2, 32), _spread(draw, 2, 512)])


def _batch(draw: Random, count: int, *, mixes: bool = True) -> tuple[list[Table], int]:
    """Tables, and a batch size. A third of the sets mix widths, and a third mix bag lengths."""
    dims = [_dim(draw) for _ in range(4 if mixes and draw.random() < 1 / 3 else 1)]
    lengths = [_length(draw) for _ in range(4 if draw.random() < 1 / 3 else 1)]
    widths = draw.choices(dims, k=count)
    specs = [Table(_rows(draw, count * dim), dim, draw.choice(lengths)) for dim in widths]
    ids = [table.bag_length or MEAN_JAGGED_LENGTH for table in specs]
    elements = sum(map(math.prod, zip(ids, widths, strict=True)))
    batch_size = _spread(draw, LEAST_ELEMENTS, MOST_ELEMENTS) // elements
    return specs, max(1, min(batch_size, MOST_IDS // sum(ids), MOST_BATCH))


def _gather(draw: Random, outer: int, inner: int) -> Gather:
    rows, dtype = _rows(draw, outer * inner), draw.choice(FLOATS)
    ids = max(1, min(_spread(draw, LEAST_ELEMENTS, MOST_ELEMENTS // 2) // outer // inner, MOST_IDS))
    shape = (rows, inner) if outer == 1 else (outer, rows, inner)
    summary = f"{ids} of {' x '.join(map(str, shape))} {_name(dtype)}"
    return Gather(summary, shape, dtype, len(shape) - 2, ids)


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _describe(work: Workload, kind: str) -> str:
    def each(values: Sequence[object]) -> str:
        return "/".join(map(str, dict.fromkeys(values)))

    rows = max(table.rows for table in work.tables)
    lengths = each([table.bag_length or "jagged" for table in work.tables])
    return (
        f"{len(work.tables)} of up to {rows} x {each(work.dims)} {kind}, "
        f"{work.batch_size} bags of {lengths}, {'skewed' if work.skewed else 'uniform'}"
    )
