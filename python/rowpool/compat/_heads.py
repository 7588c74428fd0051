"""The shapes in which inference servers pass queries and keys."""

from torch import Tensor

from rowpool._checks import refuse_non_tensors


def split_heads(tensor: Tensor, name: str, positions: Tensor, head_size: int) -> Tensor:
    """A view as [*positions.shape, heads, head_size], whether or not the heads were flat."""
    if not (isinstance(tensor, Tensor) and isinstance(positions, Tensor)):
        refuse_non_tensors(**{name: tensor}, positions=positions)
    token_axes = positions.dim()
    if token_axes not in (1, 2):
        found = f"positions has shape {list(positions.shape)}"
        raise ValueError(f"{found}; it must be [tokens] or [batch, seq]")
    if head_size < 1:
        raise ValueError(f"head_size is {head_size}; it must be at least 1")
    shape = tensor.shape
    if len(shape) == token_axes + 2 and shape[-1] == head_size:
        return tensor
    if len(shape) == token_axes + 1 and shape[-1] % head_size == 0:
        return tensor.view(*shape[:-1], shape[-1] // head_size, head_size)
    tokens = "tokens" if token_axes == 1 else "batch, seq"
    raise ValueError(
        f"{name} has shape {list(shape)}; with positions of shape {list(positions.shape)} it must "
        f"be [{tokens}, heads * {head_size}] or [{tokens}, heads, {head_size}]"
    )
