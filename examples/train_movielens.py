"""Trains a click model on MovieLens ratings with Rowpool, and again with torch.nn.EmbeddingBag.

It then quantizes Rowpool's tables for serving.
"""

import argparse
import copy
import time
from pathlib import Path

import pandas as pd
import torch
from graph_step import capture
from movielens import FEATURE_TABLES, Batch, DataError, read_log
from torch_tables import TorchTables
from tqdm import tqdm

import rowpool

DIM = 16
BATCH_SIZE = 512
TABLE_LR = 0.1
DENSE_LR = 0.003
WARM_UP_STEPS = 3
SERVING_BATCH_SIZE = 65_536  # Large, so that the lookups take the time and Python does not.
SERVING_CALLS = 50


class ClickModel(torch.nn.Module):
    def __init__(self, tables: torch.nn.Module, dense: torch.nn.Module) -> None:
        super().__init__()
        self.tables, self.dense = tables, dense

    def forward(self, batch: Batch) -> torch.Tensor:
        pooled = self.tables(batch.ids, batch.offsets)  # [examples, features * DIM]
        user, film, genres, history = pooled.split(DIM, dim=1)
        match = ((user + history) * (film + genres)).sum(1)
        logits: torch.Tensor = match + self.dense(pooled).squeeze(1)
        return logits


def make_models(table_rows: list[int], device: torch.device) -> dict[str, ClickModel]:
    """The same model twice, from the same initial weights."""
    tables = rowpool.nn.EmbeddingTables(
        [(rows, DIM) for rows in table_rows],
        feature_tables=FEATURE_TABLES,
        pooling="mean",
        optimizer=rowpool.optim.RowwiseAdagrad(lr=TABLE_LR),
        device=device,
    )
    weights = [
        tables.weight(table).copy_(0.05 * torch.randn(rows, DIM))
        for table, rows in enumerate(table_rows)
    ]
    dense = torch.nn.Sequential(
        torch.nn.Linear(tables.output_dim, 32), torch.nn.ReLU(), torch.nn.Linear(32, 1)
    ).to(device)
    yardstick = TorchTables(weights, FEATURE_TABLES, TABLE_LR)
    return {
        "rowpool": ClickModel(tables, dense),
        "torch.nn.EmbeddingBag": ClickModel(yardstick, copy.deepcopy(dense)),
    }


def train(model: ClickModel, batches: list[Batch], graphed: bool) -> float:
    """Takes one step on each batch, and returns the steps a second after warm-up."""
    optimizer = torch.optim.Adam(model.dense.parameters(), DENSE_LR, fused=True, capturable=graphed)

    def eager_step(batch: Batch) -> None:
        optimizer.zero_grad()
        loss = torch.nn.functional.binary_cross_entropy_with_logits(model(batch), batch.clicks)
        loss.backward()  # Also updates the tables' rows.
        optimizer.step()

    warm_up, timed = batches[:WARM_UP_STEPS], batches[WARM_UP_STEPS:]
    if graphed:
        step = capture(eager_step, warm_up, max_ids=max(len(batch.ids) for batch in batches))
    else:
        step = eager_step
        for batch in warm_up:
            step(batch)
    with tqdm(timed, unit="step", leave=False, disable=None) as progress:
        rowpool.check()  # Waits for the device, and raises if an id was out of range.
        start = time.perf_counter()
        for batch in progress:
            step(batch)
        rowpool.check()
        return len(timed) / (time.perf_counter() - start)


@torch.no_grad()
def held_out_auc(model: ClickModel, batches: list[Batch]) -> float:
    """The chance that a click scores higher than a non-click."""
    ranks = pd.Series(torch.cat([model(batch) for batch in batches]).cpu().numpy()).rank()
    clicked = torch.cat([batch.clicks for batch in batches]).bool().cpu().numpy()
    return float((ranks[clicked].mean() - (clicked.sum() + 1) / 2) / (~clicked).sum())


@torch.no_grad()
def lookups_a_second(tables: torch.nn.Module, batch: Batch) -> float:
    """Each id is one lookup."""
    tables(batch.ids, batch.offsets)
    rowpool.check()
    start = time.perf_counter()
    for _ in range(SERVING_CALLS):
        tables(batch.ids, batch.offsets)
    rowpool.check()
    return SERVING_CALLS * len(batch.ids) / (time.perf_counter() - start)


def compare_formats(model: ClickModel, held_out: list[Batch], timed: Batch) -> None:
    """Serves the trained model from its float tables, and from quantized copies of them."""

    def report(name: str, tables: torch.nn.Module, size: int) -> None:
        auc = held_out_auc(ClickModel(tables, model.dense), held_out)
        print(f"{name:<10}{size:>12,}{auc:>14.4f}{lookups_a_second(tables, timed):>18,.0f}")

    trained = model.tables
    assert isinstance(trained, rowpool.nn.EmbeddingTables)
    print(f"\n{'tables':<10}{'bytes':>12}{'held-out AUC':>14}{'lookups a second':>18}")
    report("float32", trained, sum(trained.weight(table).nbytes for table in set(FEATURE_TABLES)))
    for row_format in ("int8", "int4"):
        quantized = rowpool.nn.QuantizedTables.from_tables(trained, row_format, row_alignment=4)
        report(row_format, quantized, quantized.nbytes)


def parse_arguments() -> argparse.Namespace:
    devices = ["cuda", "cpu"] if torch.cuda.is_available() else ["cpu"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds ratings.csv and movies.csv")
    parser.add_argument("--device", choices=devices, default=devices[0])
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--eager", action="store_true", help="do not capture CUDA graphs")
    args = parser.parse_args()
    if args.epochs < 1:
        parser.error(f"--epochs is {args.epochs}; it must be at least 1")
    return args


def main() -> None:
    args = parse_arguments()
    try:
        log = read_log(args.folder)
    except DataError as error:
        raise SystemExit(f"error: {error}") from None
    device = torch.device(args.device)
    graphed = device.type == "cuda" and not args.eager

    # A graph needs batches of one size, so the few examples left over are dropped.
    torch.manual_seed(0)
    size = max(1, min(BATCH_SIZE, len(log.training) // (WARM_UP_STEPS + 1)))
    shuffled = log.training[torch.randperm(len(log.training))]
    batches = [log.batch(examples, device) for examples in shuffled.unfold(0, size, size)]
    held_out = [log.batch(examples, device) for examples in log.held_out.split(BATCH_SIZE)]

    users, films, _ = log.table_rows
    print(f"{len(log.clicks):,} ratings ({len(log.held_out):,} held out), ", end="")
    print(f"{users:,} users, {films:,} films")
    where = torch.cuda.get_device_name() if device.type == "cuda" else "the CPU"
    print(f"{args.epochs} x {len(batches):,} steps of {size} on {where}, ", end="")
    print("each model's step one CUDA graph" if graphed else "both models eager")
    print(f"\n{'':<22}{'held-out AUC':>14}{'steps a second':>16}")
    models = make_models(log.table_rows, device)
    for name, model in models.items():
        speed = train(model, batches * args.epochs, graphed)
        print(f"{name:<22}{held_out_auc(model, held_out):>14.4f}{speed:>16,.0f}")
    timed = log.batch(log.held_out[:SERVING_BATCH_SIZE], device)
    compare_formats(models["rowpool"], held_out, timed)


if __name__ == "__main__":
    main()
