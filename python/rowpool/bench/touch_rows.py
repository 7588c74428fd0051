"""A Triton kernel that moves rows through memory and computes next to nothing."""

import torch
import triton  # type: ignore[import-untyped]
import triton.language as tl  # type: ignore[import-untyped]

# Four 16-byte loads in flight for each of a program's 128 threads.
WORDS_PER_PROGRAM = 2048


def touch_rows(
    table: torch.Tensor, state: torch.Tensor, rows: torch.Tensor, *, update: bool
) -> torch.Tensor:
    """Reads `rows` of an int32 table, and returns partial sums.

    With `update`, it adds 1 to those rows and to their state instead, and the sums are not written.
    """
    width = table.shape[1]
    span = triton.next_power_of_2(width)
    rows_per_program = max(1, WORDS_PER_PROGRAM // span)
    programs = triton.cdiv(len(rows), rows_per_program)
    sums = table.new_empty(programs)
    _touch[(programs,)](table, state, rows, sums, len(rows), rows_per_program, width, span, update)
    return sums


@triton.jit(do_not_specialize=["count"])  # type: ignore[untyped-decorator]
def _touch(
    table: tl.tensor,
    state: tl.tensor,
    rows: tl.tensor,
    sums: tl.tensor,
    count: int,
    rows_per_program: tl.constexpr,
    width: tl.constexpr,
    span: tl.constexpr,
    update: tl.constexpr,
) -> None:
    entry = tl.program_id(0) * rows_per_program + tl.arange(0, rows_per_program)
    live = entry < count
    row = tl.load(rows + entry, mask=live, other=0).to(tl.int64)
    column = tl.arange(0, span)[None, :]
    at, inside = table + row[:, None] * width + column, live[:, None] & (column < width)
    words = tl.load(at, mask=inside, other=0)
    if update:
        old_state = tl.load(state + row, mask=live, other=0.0)
        tl.store(at, words + 1, mask=inside)
        tl.store(state + row, old_state + 1.0, mask=live)
    else:  # Without a result, the compiler would drop the loads.
        tl.store(sums + tl.program_id(0), tl.sum(words))
