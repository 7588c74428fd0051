"""FlashInfer's RoPE functions, over rowpool.rope."""

from torch import Tensor

from rowpool._checks import refuse_non_tensors
from rowpool._rope import rope
from rowpool.compat._frequencies import Rule, frequencies_on
from rowpool.compat._heads import split_heads
from rowpool.rotary import Ragged


def _rotate(
    q: Tensor,
    k: Tensor,
    positions: Tensor | Ragged,
    rotary_dim: int | None,
    interleave: bool,
    rule: Rule,
    *,
    inplace: bool,
) -> tuple[Tensor, Tensor]:
    if not isinstance(q, Tensor):
        refuse_non_tensors(q=q)
    rotary_dim = q.size(-1) if rotary_dim is None else rotary_dim
    frequencies = frequencies_on(q.device, (rotary_dim, *rule))
    return rope(q, k, positions, frequencies, interleaved=interleave, inplace=inplace)


def _rotate_by_table(
    positions: Tensor,
    query: Tensor,
    key: Tensor,
    head_size: int,
    table: Tensor,
    is_neox: bool,
    *,
    inplace: bool,
) -> tuple[Tensor, Tensor]:
    q = split_heads(query, "query", positions, head_size)
    k = split_heads(key, "key", positions, head_size)
    return rope(q, k, positions, table, interleaved=not is_neox, inplace=inplace)


def apply_rope(
    q: Tensor,
    k: Tensor,
    indptr: Tensor,
    offsets: Tensor,
    rotary_dim: int | None = None,
    interleave: bool = False,
    rope_scale: float = 1,
    rope_theta: float = 1e4,
) -> tuple[Tensor, Tensor]:
    """Rotates [tokens, heads, dim]. Sequence s starts at token indptr[s], position offsets[s]."""
    rule = (rope_theta, rope_scale)
    return _rotate(q, k, Ragged(indptr, offsets), rotary_dim, interleave, rule, inplace=False)


def apply_rope_inplace(
    q: Tensor,
    k: Tensor,
    indptr: Tensor,
    offsets: Tensor,
    rotary_dim: int | None = None,
    interleave: bool = False,
    rope_scale: float = 1,
    rope_theta: float = 1e4,
) -> None:
    """`apply_rope` in place."""
    rule = (rope_theta, rope_scale)
    _rotate(q, k, Ragged(indptr, offsets), rotary_dim, interleave, rule, inplace=True)


def apply_rope_pos_ids(
    q: Tensor,
    k: Tensor,
    pos_ids: Tensor,
    rotary_dim: int | None = None,
    interleave: bool = False,
    rope_scale: float = 1,
    rope_theta: float = 1e4,
) -> tuple[Tensor, Tensor]:
    """Rotates [tokens, heads, dim], with a position for each token."""
    rule = (rope_theta, rope_scale)
    return _rotate(q, k, pos_ids, rotary_dim, interleave, rule, inplace=False)


def apply_rope_pos_ids_inplace(
    q: Tensor,
    k: Tensor,
    pos_ids: Tensor,
    rotary_dim: int | None = None,
    interleave: bool = False,
    rope_scale: float = 1,
    rope_theta: float = 1e4,
) -> None:
    """`apply_rope_pos_ids` in place."""
    rule = (rope_theta, rope_scale)
    _rotate(q, k, pos_ids, rotary_dim, interleave, rule, inplace=True)


def apply_llama31_rope(
    q: Tensor,
    k: Tensor,
    indptr: Tensor,
    offsets: Tensor,
    rotary_dim: int | None = None,
    interleave: bool = False,
    rope_scale: float = 8,
    rope_theta: float = 5e5,
    low_freq_factor: float = 1,
    high_freq_factor: float = 4,
    old_context_len: int = 8192,
) -> tuple[Tensor, Tensor]:
    """`apply_rope` with Llama 3.1's scaling."""
    rule = (rope_theta, rope_scale, old_context_len, low_freq_factor, high_freq_factor)
    return _rotate(q, k, Ragged(indptr, offsets), rotary_dim, interleave, rule, inplace=False)


def apply_llama31_rope_inplace(
    q: Tensor,
    k: Tensor,
    indptr: Tensor,
    offsets: Tensor,
    rotary_dim: int | None = None,
    interleave: bool = False,
    rope_scale: float = 8,
    rope_theta: float = 5e5,
    low_freq_factor: float = 1,
    high_freq_factor: float = 4,
    old_context_len: int = 8192,
) -> None:
    """`apply_llama31_rope` in place."""
    rule = (rope_theta, rope_scale, old_context_len, low_freq_factor, high_freq_factor)
    _rotate(q, k, Ragged(indptr, offsets), rotary_dim, interleave, rule, inplace=True)


def apply_llama31_rope_pos_ids(
    q: Tensor,
    k: Tensor,
    pos_ids: Tensor,
    rotary_dim: int | None = None,
    interleave: bool = False,
    rope_scale: float = 8,
    rope_theta: float = 5e5,
    low_freq_factor: float = 1,
    high_freq_factor: float = 4,
    old_context_len: int = 8192,
) -> tuple[Tensor, Tensor]:
    """`apply_rope_pos_ids` with Llama 3.1's scaling."""
    rule = (rope_theta, rope_scale, old_context_len, low_freq_factor, high_freq_factor)
    return _rotate(q, k, pos_ids, rotary_dim, interleave, rule, inplace=False)


def apply_llama31_rope_pos_ids_inplace(
    q: Tensor,
    k: Tensor,
    pos_ids: Tensor,
    rotary_dim: int | None = None,
    interleave: bool = False,
    rope_scale: float = 8,
    rope_theta: float = 5e5,
    low_freq_factor: float = 1,
    high_freq_factor: float = 4,
    old_context_len: int = 8192,
) -> None:
    """`apply_llama31_rope_pos_ids` in place."""
    rule = (rope_theta, rope_scale, old_context_len, low_freq_factor, high_freq_factor)
    _rotate(q, k, pos_ids, rotary_dim, interleave, rule, inplace=True)


def apply_rope_with_cos_sin_cache(
    positions: Tensor,
    query: Tensor,
    key: Tensor,
    head_size: int,
    cos_sin_cache: Tensor,
    is_neox: bool = True,
) -> tuple[Tensor, Tensor]:
    """Rotates [tokens, heads * head_size] by a table whose rows are cosines and then sines."""
    q, k = _rotate_by_table(positions, query, key, head_size, cos_sin_cache, is_neox, inplace=False)
    return q.reshape(query.shape), k.reshape(key.shape)


def apply_rope_with_cos_sin_cache_inplace(
    positions: Tensor,
    query: Tensor,
    key: Tensor,
    head_size: int,
    cos_sin_cache: Tensor,
    is_neox: bool = True,
) -> None:
    """`apply_rope_with_cos_sin_cache` in place."""
    _rotate_by_table(positions, query, key, head_size, cos_sin_cache, is_neox, inplace=True)
