"""TorchRec's quantized modules. Its tools match them by exact type, so they get no subclasses."""

import functools
from contextlib import AbstractContextManager
from typing import Any, NoReturn

from rowpool.compat.fbgemm._options import refuse
from rowpool.torchrec import _support, _tables
from rowpool.torchrec._substitution import Substitution

_UNSHARDED = "torchrec.quant.embedding_modules"
_SHARDED = "torchrec.distributed.quant_embedding_kernel"


def _build(table: type, *arguments: Any, **keywords: Any) -> Any:
    _support.check_wrappers()
    return table(*arguments, **keywords)


def _refuse_virtual_table(*_arguments: Any, **_keywords: Any) -> NoReturn:
    refuse("use_virtual_table", True, "there is no key-value store")


_QUANTIZED_TABLES = Substitution(
    {
        (module, table.__name__): functools.partial(_build, table)
        for module, table in [
            (_UNSHARDED, _tables.IntNBitTableBatchedEmbeddingBagsCodegen),
            (_SHARDED, _tables.IntNBitTableBatchedEmbeddingBagsCodegen),
            (_SHARDED, _tables.IntNBitTableBatchedEmbeddingBagsCodegenWithLength),
        ]
    }
    | {(module, "KVEmbeddingInference"): _refuse_virtual_table for module in (_UNSHARDED, _SHARDED)}
)


def quantized_kernels() -> AbstractContextManager[None]:
    """The quantized modules that TorchRec builds or shards inside it run on Rowpool's kernels.

    They keep them after it ends. It affects neither other threads nor modules that already exist.
    """
    _support.check_version()
    return _QUANTIZED_TABLES.applied()
