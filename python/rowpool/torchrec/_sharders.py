"""TorchRec's two sharders for training, which here build their tables on Rowpool."""

import itertools
from collections.abc import Mapping
from typing import Any

import torch
from torchrec.distributed import embedding, embeddingbag

from rowpool.torchrec import _support, _tables
from rowpool.torchrec._substitution import Substitution

_TRAINING_TABLES = Substitution(
    {
        ("torchrec.distributed.batched_embedding_kernel", table.__name__): table
        for table in (
            _tables.SplitTableBatchedEmbeddingBagsCodegen,
            _tables.DenseTableBatchedEmbeddingBagsCodegen,
        )
    }
)


class _ShardedOnRowpool:
    @classmethod
    def create_grouped_sharding_infos(cls, *arguments: Any, **keywords: Any) -> Any:
        infos = super().create_grouped_sharding_infos(*arguments, **keywords)  # type: ignore[misc]
        _support.check_fused_params(itertools.chain(*infos.values()))
        return infos

    def _create_lookups(self) -> None:
        """Resharding calls it too."""
        with _TRAINING_TABLES.applied():
            super()._create_lookups()  # type: ignore[misc]


class ShardedEmbeddingBagCollection(_ShardedOnRowpool, embeddingbag.ShardedEmbeddingBagCollection):
    def update_shards(
        self, changed_sharding_params: Mapping[str, Any], env: Any, device: Any
    ) -> None:
        _support.check_kernels(changed_sharding_params)
        super().update_shards(changed_sharding_params, env, device)


class ShardedEmbeddingCollection(_ShardedOnRowpool, embedding.ShardedEmbeddingCollection):
    pass


class _SharderOnRowpool:
    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        _support.check_version()
        super().__init__(*arguments, **keywords)

    def compute_kernels(self, sharding_type: str, compute_device_type: str) -> list[str]:
        """Keeps the planner from choosing a kernel that would be refused."""
        offered = super().compute_kernels(sharding_type, compute_device_type)  # type: ignore[misc]
        return [kernel for kernel in offered if kernel in _support.TRAINING_KERNELS]


class EmbeddingBagCollectionSharder(_SharderOnRowpool, embeddingbag.EmbeddingBagCollectionSharder):
    """TorchRec's sharder of this name, with its arguments. The tables run on Rowpool's kernels."""

    def shard(
        self,
        module: Any,
        params: Mapping[str, Any],
        env: Any,
        device: torch.device | None = None,
        module_fqn: str | None = None,
    ) -> ShardedEmbeddingBagCollection:
        _support.check_module(module.embedding_bag_configs(), params, env)
        return ShardedEmbeddingBagCollection(
            module,
            params,
            env,
            self.fused_params,
            device,
            qcomm_codecs_registry=self.qcomm_codecs_registry,
            module_fqn=module_fqn,
            sharded_module_order_overwrite=self._sharded_module_order_overwrite,
        )


class EmbeddingCollectionSharder(_SharderOnRowpool, embedding.EmbeddingCollectionSharder):
    """TorchRec's sharder of this name, with its arguments. The tables run on Rowpool's kernels."""

    def shard(
        self,
        module: Any,
        params: Mapping[str, Any],
        env: Any,
        device: torch.device | None = None,
        module_fqn: str | None = None,
    ) -> ShardedEmbeddingCollection:
        _support.check_module(module.embedding_configs(), params, env)
        return ShardedEmbeddingCollection(
            module,
            params,
            env,
            self.fused_params,
            device,
            qcomm_codecs_registry=self.qcomm_codecs_registry,
            use_index_dedup=self._use_index_dedup,
            module_fqn=module_fqn,
        )
