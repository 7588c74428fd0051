"""Trains a small DLRM with TorchRec, its tables sharded over the ranks and served by Rowpool.

    torchrun --standalone --nproc-per-node 2 examples/train_distributed.py

It uses NCCL and a GPU a rank if there are GPUs, and otherwise gloo. The clicks are generated.
"""

import argparse
import gc
import os
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist
import torchrec
from torch.distributed.optim import _apply_optimizer_in_backward  # type: ignore[attr-defined]
from torchrec.datasets.utils import Batch
from torchrec.distributed import DistributedModelParallel, TrainPipelineSparseDist
from torchrec.distributed.planner import EmbeddingShardingPlanner, ParameterConstraints, Topology
from torchrec.models.dlrm import DLRM, DLRMTrain
from torchrec.optim.keyed import CombinedOptimizer, KeyedOptimizerWrapper
from torchrec.optim.optimizers import in_backward_optimizer_filter

from rowpool.torchrec import EmbeddingBagCollectionSharder  # In place of TorchRec's own.

ROWS = {"user": 2000, "item": 1000, "tag": 50}
IDS_PER_BAG = {"user": 1, "item": 1, "tag": 3}
DIM, DENSE_FEATURES, REPORT_EVERY = 32, 4, 50


def make_model() -> Any:
    """The tables are on the meta device, so that each rank allocates only its shards."""
    tables = [
        torchrec.EmbeddingBagConfig(rows, DIM, name, feature_names=[name])
        for name, rows in ROWS.items()
    ]
    bags = torchrec.EmbeddingBagCollection(tables, device=torch.device("meta"))
    _apply_optimizer_in_backward(torchrec.optim.RowWiseAdagrad, bags.parameters(), {"lr": 0.05})
    return DLRMTrain(DLRM(bags, DENSE_FEATURES, [DIM], [32, 1]))


def shard(model: Any, device: torch.device, options: argparse.Namespace) -> Any:
    sharders = [EmbeddingBagCollectionSharder()]
    rule = ParameterConstraints(
        sharding_types=options.sharding, compute_kernels=options.kernel, min_partition=DIM // 2
    )
    ranks_per_host = int(os.environ["LOCAL_WORLD_SIZE"])
    planner = EmbeddingShardingPlanner(
        Topology(dist.get_world_size(), device.type, local_world_size=ranks_per_host),
        batch_size=options.batch_size,
        constraints=dict.fromkeys(ROWS, rule),
    )
    plan = planner.collective_plan(model, sharders, dist.group.WORLD)
    if dist.get_rank() == 0:
        for tables in plan.plan.values():
            for name, table in tables.items():
                print(f"{name}: {table.sharding_type}, {table.compute_kernel}, ranks {table.ranks}")
    return DistributedModelParallel(model, device=device, plan=plan, sharders=sharders)


def generate_clicks(steps: int, batch_size: int) -> Iterator[Any]:
    """Each id has a hidden appeal, the same on every rank, which only the tables can learn."""
    generator = torch.Generator().manual_seed(0)
    appeal = {name: torch.randn(rows, generator=generator) for name, rows in ROWS.items()}
    generator.manual_seed(1 + dist.get_rank())
    lengths = torch.tensor(list(IDS_PER_BAG.values()), dtype=torch.int32)
    for _ in range(steps):
        ids = {
            name: torch.randint(rows, (batch_size, IDS_PER_BAG[name]), generator=generator)
            for name, rows in ROWS.items()
        }
        logits = torch.cat([appeal[name][bags] for name, bags in ids.items()], dim=1).sum(dim=1)
        features = torchrec.KeyedJaggedTensor(
            list(ROWS),
            torch.cat([bags.flatten() for bags in ids.values()]),
            lengths=lengths.repeat_interleave(batch_size),
        )
        dense = torch.rand(batch_size, DENSE_FEATURES, generator=generator)
        yield Batch(dense, features, logits.sigmoid().bernoulli(generator=generator))


def train(model: Any, device: torch.device, options: argparse.Namespace) -> None:
    dense = dict(in_backward_optimizer_filter(model.named_parameters()))
    adam = KeyedOptimizerWrapper(dense, lambda parameters: torch.optim.Adam(parameters, lr=0.01))
    optimizer = CombinedOptimizer([model.fused_optimizer, adam])
    pipeline = TrainPipelineSparseDist(model, optimizer, device)
    batches, losses = generate_clicks(options.steps, options.batch_size), []
    for step in range(1, options.steps + 1):
        losses.append(pipeline.progress(batches)[0])
        if step % REPORT_EVERY == 0 or step == options.steps:
            total = torch.stack(losses).mean()
            dist.all_reduce(total)
            losses.clear()
            if dist.get_rank() == 0:
                print(f"step {step}: loss {total.item() / dist.get_world_size():.4f}")


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError(f"{number} is less than 1")
    return number


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    default = "cuda" if torch.cuda.is_available() else "cpu"
    parser.add_argument("--device", choices=["cpu", "cuda"], default=default)
    parser.add_argument("--steps", type=positive, default=200)
    parser.add_argument("--batch-size", type=positive, default=256, help="of each rank")
    shardings = ["table_wise", "column_wise", "row_wise", "data_parallel"]
    kernels = ["fused", "fused_uvm", "fused_uvm_caching", "dense"]
    parser.add_argument("--sharding", nargs="+", choices=shardings, help="limits the planner")
    parser.add_argument("--kernel", nargs="+", choices=kernels, help="limits the planner")
    options = parser.parse_args()
    if "LOCAL_RANK" not in os.environ:
        parser.error("start it with torchrun, as in: torchrun --standalone --nproc-per-node 2 ...")
    return options


def main() -> None:
    options = parse_arguments()
    device = torch.device("cpu")
    if options.device == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        torch.manual_seed(dist.get_rank())
        train(shard(make_model(), device, options), device, options)
    finally:
        gc.collect()  # The dead model holds the group, whose threads can abort an exiting Python.
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
