"""vLLM's RoPE operator, over rowpool.rope."""

from torch import Tensor

from rowpool._rope import rope
from rowpool.compat._heads import split_heads


def rotary_embedding(
    positions: Tensor,
    query: Tensor,
    key: Tensor | None,
    head_size: int,
    cos_sin_cache: Tensor,
    is_neox: bool,
    rope_dim_offset: int = 0,
    inverse: bool = False,
) -> None:
    """Rotates query and key in place. Their heads may be flat or split."""
    rope(
        split_heads(query, "query", positions, head_size),
        None if key is None else split_heads(key, "key", positions, head_size),
        positions,
        cos_sin_cache,
        interleaved=not is_neox,
        inplace=True,
        rotary_offset=rope_dim_offset,
        inverse=inverse,
    )
