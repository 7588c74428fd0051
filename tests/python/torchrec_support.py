"""Small recommenders that stock TorchRec and Rowpool's sharders build alike."""

import copy

import torch
import torch.distributed as dist
import torchrec
from torch.distributed._shard.sharded_tensor import ShardedTensor
from torch.distributed.optim import _apply_optimizer_in_backward
from torch.distributed.tensor import DTensor
from torchrec.datasets.utils import Batch
from torchrec.distributed import DistributedModelParallel, ShardingEnv, embedding, embeddingbag
from torchrec.distributed import sharding_plan as plans
from torchrec.distributed.planner import EmbeddingShardingPlanner, ParameterConstraints, Topology
from torchrec.distributed.types import ShardingPlan
from torchrec.inference.modules import quantize_inference_model
from torchrec.models.dlrm import DLRM, DLRMTrain
from torchrec.optim.keyed import CombinedOptimizer, KeyedOptimizerWrapper
from torchrec.optim.optimizers import in_backward_optimizer_filter

import rowpool.torchrec

CPU, META = torch.device("cpu"), torch.device("meta")
DIM, DENSE_FEATURES, BATCH_SIZE, STEPS = 16, 3, 8, 3
TABLES = {"users": (37, ["user"]), "goods": (20, ["item", "seen"]), "flags": (3, ["flag"])}
FEATURE_ROWS = {feature: rows for rows, features in TABLES.values() for feature in features}
BAGS = "model.sparse_arch.embedding_bag_collection"
ROWWISE_ADAGRAD = (torchrec.optim.RowWiseAdagrad, {"lr": 0.1, "eps": 1e-3})
STOCK_SHARDERS = (embeddingbag.EmbeddingBagCollectionSharder, embedding.EmbeddingCollectionSharder)
OUR_SHARDERS = (
    rowpool.torchrec.EmbeddingBagCollectionSharder,
    rowpool.torchrec.EmbeddingCollectionSharder,
)
# TorchRec's planner offers these only on GPUs, but they run over gloo too.
BY_HAND = {
    "row_wise": plans.row_wise(),
    "table_row_wise": plans.table_row_wise(host_index=0),
    "grid_shard": plans.grid_shard(host_indexes=[0]),
}


def table_configs(kind=torchrec.EmbeddingBagConfig, **options):
    return [
        kind(name=name, num_embeddings=rows, embedding_dim=DIM, feature_names=features, **options)
        for name, (rows, features) in TABLES.items()
    ]


def bags(weighted=False, device=META, **options):
    return torchrec.EmbeddingBagCollection(table_configs(**options), weighted, device)


def sequences(device=META):
    return torchrec.EmbeddingCollection(table_configs(torchrec.EmbeddingConfig), device)


def dlrm(collection):
    return DLRMTrain(DLRM(collection, DENSE_FEATURES, [8, DIM], [8, 1]))


class Scorer(torch.nn.Module):
    """A loss over any kind of collection."""

    def __init__(self, collection):
        super().__init__()
        self.collection = collection
        self.head = torch.nn.Linear(DIM, 1)

    def forward(self, batch):
        rows = looked_up(self.collection(batch.sparse_features))
        loss = (self.head(rows).tanh() - 0.5).square().mean()
        return loss, (loss.detach(),)


def looked_up(output):
    output = output[0] if isinstance(output, tuple) else output
    output = output.wait() if hasattr(output, "wait") else output
    if isinstance(output, dict):
        return torch.cat([output[feature].values() for feature in FEATURE_ROWS])
    return torch.cat([output[feature] for feature in FEATURE_ROWS])


def jagged(generator, sizes, weighted=False, **options):
    """Features with so many bags each, of 0 to 3 ids."""
    lengths = [torch.randint(4, (size,), generator=generator, dtype=torch.int32) for size in sizes]
    ids = torch.cat(
        [
            torch.randint(rows, (int(one.sum()),), generator=generator)
            for rows, one in zip(FEATURE_ROWS.values(), lengths, strict=True)
        ]
    )
    weights = torch.rand(len(ids), generator=generator) if weighted else None
    return torchrec.KeyedJaggedTensor(
        list(FEATURE_ROWS), ids, weights, torch.cat(lengths), **options
    )


def batches(weighted=False, variable=False, first=0, steps=STEPS, by_rank=True):
    """This rank's batches. Variable ones have a size for each feature, and `by_rank` each rank."""
    rank = dist.get_rank() if dist.is_initialized() else 0
    for step in range(first, first + steps):
        generator = torch.Generator().manual_seed(100 * step + rank)
        sizes, options = [BATCH_SIZE] * len(FEATURE_ROWS), {}
        if variable:
            sizes = [
                1 + (step + 2 * k + 3 * rank * by_rank) % BATCH_SIZE for k in range(len(sizes))
            ]
            samples = torch.stack([torch.arange(BATCH_SIZE) % size for size in sizes])
            options["stride_per_key_per_rank"] = [[size] for size in sizes]
            options["inverse_indices"] = (list(FEATURE_ROWS), samples)
        yield Batch(
            torch.randn(BATCH_SIZE, DENSE_FEATURES, generator=generator),
            jagged(generator, sizes, weighted, **options),
            torch.randint(2, (BATCH_SIZE,), generator=generator),
        )


def plan_for(model, sharder, sharding, device=CPU, **constraints):
    if device == CPU and sharding in BY_HAND and sharding not in sharder.sharding_types("cpu"):
        return plan_by_hand(model, sharder, dict.fromkeys(TABLES, BY_HAND[sharding]))
    rule = ParameterConstraints(sharding_types=[sharding], min_partition=4, **constraints)
    size = dist.get_world_size()
    planner = EmbeddingShardingPlanner(
        Topology(size, device.type, local_world_size=size),
        batch_size=BATCH_SIZE,
        constraints=dict.fromkeys(TABLES, rule),
    )
    return planner.collective_plan(model, [sharder], dist.group.WORLD)


def plan_by_hand(model, sharder, shardings):
    path, module = next(
        found for found in model.named_modules() if type(found[1]) is sharder.module_type
    )
    size = dist.get_world_size()
    plan = plans.construct_module_sharding_plan(module, shardings, sharder, size, size, "cpu")
    return ShardingPlan({path: plan})


def train_in_backward(model, optimizer=ROWWISE_ADAGRAD):
    for module in model.modules():
        if isinstance(module, torchrec.EmbeddingBagCollection | torchrec.EmbeddingCollection):
            _apply_optimizer_in_backward(optimizer[0], module.parameters(), dict(optimizer[1]))


def shard(model, sharder, sharding, optimizer=ROWWISE_ADAGRAD, device=CPU, env=None, **constraints):
    """`sharding` is a type's name, or a generator of TorchRec's for each table."""
    if optimizer and sharding != "data_parallel":
        train_in_backward(model, optimizer)
    if isinstance(sharding, dict):
        plan = plan_by_hand(model, sharder, sharding)
    else:
        plan = plan_for(model, sharder, sharding, device, **constraints)
    return DistributedModelParallel(model, env, device, plan, [sharder])


def build(ours, sharding, optimizer=ROWWISE_ADAGRAD, fused=None, dtensor=False, seed=0, **options):
    """A sharded DLRM. The same seed gives the same first weights."""
    torch.manual_seed(seed)
    sharder = (OUR_SHARDERS if ours else STOCK_SHARDERS)[0](fused_params=fused)
    env = None
    if dtensor:
        mesh = dist.init_device_mesh("cpu", (dist.get_world_size(),))
        env = ShardingEnv(mesh.size(), dist.get_rank(), dist.group.WORLD, output_dtensor=True)
        env.device_mesh = mesh
    return shard(dlrm(bags(**options)), sharder, sharding, optimizer, env=env)


def build_sequences(ours, sharding, **options):
    torch.manual_seed(0)
    sharder = (OUR_SHARDERS if ours else STOCK_SHARDERS)[1](**options)
    return shard(Scorer(sequences()), sharder, sharding)


def optimizer_of(model):
    unmarked = in_backward_optimizer_filter(model.named_parameters())  # Resharding drops the marks.
    dense = {name: one for name, one in unmarked if name not in model.fused_optimizer.params}
    rest = KeyedOptimizerWrapper(dense, lambda found: torch.optim.SGD(found, lr=0.1))
    return CombinedOptimizer([model.fused_optimizer, rest])


def train(model, data):
    optimizer, losses = optimizer_of(model), []
    for batch in data:
        optimizer.zero_grad()
        loss = model(batch)[0]
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return torch.stack(losses)


def state_of(model):
    return {"model": model.state_dict(), "optimizer": model.fused_optimizer.state_dict()}


def local_copy(state):
    """The same dicts and lists, with copies of this rank's shards."""
    if isinstance(state, dict):
        return {key: local_copy(value) for key, value in state.items()}
    if isinstance(state, list):
        return list(map(local_copy, state))
    if isinstance(state, ShardedTensor):
        return [local_copy(one.tensor) for one in state.local_shards()]
    if isinstance(state, DTensor):
        return [local_copy(one) for one in state.to_local().local_shards()]
    return state.detach().to(CPU, copy=True)


def tables_in(model):
    """The table-batched modules, which TorchRec keeps outside the tree of modules."""
    if "TableBatched" in type(model).__name__:
        return [model]
    lists = ("_lookups", "_embedding_lookups_per_rank", "_emb_modules")
    parts = [*model.children(), *(part for name in lists for part in getattr(model, name, ()))]
    return list(dict.fromkeys(table for part in parts for table in tables_in(part)))


def is_ours(table):
    return type(table).__module__.startswith("rowpool.")


def table_operators(work):
    """The names of the table kernels that `work` calls: Rowpool's, and FBGEMM's."""
    with torch.autograd.profiler.profile() as profile:
        work()
    names = {event.name for event in profile.function_events}
    ours = {name for name in names if name.startswith("rowpool::")}
    return ours, {name for name in names if name.startswith("fbgemm::") and "codegen" in name}


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)


def quantized(collection, dtype=torch.qint8, **options):
    """As `quantize_inference_model` makes it, in a model of its own."""
    model = torch.nn.Sequential(torch.nn.Sequential(copy.deepcopy(collection)))
    return quantize_inference_model(model, quantization_dtype=dtype, **options)
