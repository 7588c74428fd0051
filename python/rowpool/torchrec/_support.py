"""Refuses what Rowpool does not serve. Every rank checks every table, so none is left waiting."""

import traceback
from collections.abc import Iterable, Mapping
from typing import Any

import torchrec
from torchrec.distributed.types import ShardingEnv2D
from torchrec.modules.embedding_configs import data_type_to_sparse_type

from rowpool.compat.fbgemm import ComputeDevice, EmbeddingLocation, EmbOptimType
from rowpool.compat.fbgemm._options import refuse
from rowpool.torchrec._tables import SplitTableBatchedEmbeddingBagsCodegen

VERSIONS = ("1.6.0", "1.6.1")  # They differ only in this number.
TRAINING_KERNELS = ("dense", "fused", "fused_uvm", "fused_uvm_caching")
_TABLE_OPTIONS = {
    "use_virtual_table": "there is no key-value store",
    "enable_embedding_update": "there is no key-value store",
    "stash_weights": "a table's memory stays where it is",
}
_WRAPPERS = (
    "ShardedITEPEmbeddingBagCollection",
    "ShardedITEPEmbeddingCollection",
    "QuantManagedCollisionEmbeddingBagCollection",
    "QuantManagedCollisionEmbeddingCollection",
    "ShardedQuantManagedCollisionEmbeddingBagCollection",
    "ShardedQuantManagedCollisionEmbeddingCollection",
)
# The fused parameters that TorchRec keeps for itself.
_NOT_FOR_TABLES = (
    "_batch_key",
    "use_one_tbe_per_table",
    "__register_ssd_table_list",
    "res_enabled_tables",
    "res_store_shards",
)


def check_version() -> None:
    version = getattr(torchrec, "__version__", "unknown")
    if version.partition("+")[0] not in VERSIONS:
        refuse("TorchRec's version", version, f"it is one of {', '.join(VERSIONS)}")


def check_wrappers() -> None:
    """A wrapper does not make itself known to what it builds, so only the stack can tell."""
    for frame, _ in traceback.walk_stack(None):
        wrapper = frame.f_code.co_qualname.removesuffix(".__init__")
        if wrapper in _WRAPPERS:
            refuse("the wrapper", wrapper, "build that module on TorchRec's own kernels")


def check_module(tables: Iterable[Any], plan: Mapping[str, Any], env: Any) -> None:
    check_wrappers()
    if isinstance(env, ShardingEnv2D):
        refuse("env", "ShardingEnv2D", "use DistributedModelParallel in place of DMPCollection")
    for table in tables:
        for option, reason in _TABLE_OPTIONS.items():
            if value := getattr(table, option, False):
                refuse(f"{option} of table {table.name!r}", value, reason)
    check_kernels(plan)


def check_kernels(plan: Mapping[str, Any]) -> None:
    for table, sharding in plan.items():
        if sharding.compute_kernel not in TRAINING_KERNELS:
            reason = f"it is one of {', '.join(TRAINING_KERNELS)}"
            refuse(f"compute_kernel of table {table!r}", sharding.compute_kernel, reason)


def check_fused_params(sharding_infos: Iterable[Any]) -> None:
    """Gives each table's parameters to a module that has no memory."""
    for info in sharding_infos:
        table, given = info.embedding_config, info.fused_params or {}
        options = {name: value for name, value in given.items() if name not in _NOT_FOR_TABLES}
        if info.param_sharding.compute_kernel == "dense":  # TorchRec passes it no other.
            options = {name: value for name, value in options.items() if name == "output_dtype"}
        try:
            trial = SplitTableBatchedEmbeddingBagsCodegen(
                [(1, table.embedding_dim, EmbeddingLocation.HOST, ComputeDevice.CPU)],
                weights_precision=data_type_to_sparse_type(table.data_type),
                device="meta",
                **options,
            )
            if trial.optimizer == EmbOptimType.NONE:
                refuse("optimizer", trial.optimizer, "use the compute kernel dense")
        except (NotImplementedError, TypeError, ValueError) as error:
            error.add_note(f"In the fused parameters or the data type of table {table.name!r}.")
            raise
