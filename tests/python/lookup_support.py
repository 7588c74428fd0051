"""Compares Rowpool's drop-in lookups with PyTorch's, which run on the CPU in double precision."""

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import rowpool

# Each takes the rows first, as PyTorch's operator database does.
OURS = {
    "index_select": rowpool.index_select,
    "embedding": lambda rows, ids, **options: rowpool.embedding(ids, rows, **options),
    "embedding_bag": lambda rows, ids, **options: rowpool.embedding_bag(ids, rows, **options),
}
THEIRS = {
    "index_select": torch.index_select,
    "embedding": lambda rows, ids, **options: torch.nn.functional.embedding(ids, rows, **options),
    "embedding_bag": lambda rows, ids, **options: torch.nn.functional.embedding_bag(
        ids, rows, **options
    ),
}


def widened(tensor):
    tensor = tensor.detach().cpu()
    tensor = tensor.to_dense() if tensor.is_sparse else tensor
    if tensor.is_complex():
        return tensor.to(torch.complex128, copy=True)
    return tensor.to(torch.float64 if tensor.is_floating_point() else tensor.dtype, copy=True)


def assert_rounded(actual, expected):
    """`actual` is `expected`, within its own type's precision."""
    inexact = actual.is_floating_point() or actual.is_complex()
    epsilon = torch.finfo(actual.dtype).eps if inexact else 0
    # Sums that cancel keep the error of float32, or of float64.
    floor = 1e-12 if epsilon < 1e-10 else max(1e-4, epsilon)
    torch.testing.assert_close(widened(actual), expected, rtol=2 * epsilon, atol=floor)


def reference(name, rows, *arguments, **options):
    """PyTorch's result, with scale_grad_by_freq applied here: its own is wrong for bags."""
    options = options | ({"sparse": False} if "sparse" in options else {})
    if options.pop("scale_grad_by_freq", False) and rows.requires_grad:
        counts = arguments[0].flatten().bincount(minlength=len(rows)).clamp(min=1)
        rows.register_hook(lambda gradient: gradient / counts[:, None])
    return THEIRS[name](rows, *arguments, **options)


def compare(name, *arguments, **options):
    """Checks the result, the rows afterwards, and the gradient of all that requires one."""
    given = (arguments, options)
    twins = tree_map_only(torch.Tensor, lambda t: widened(t).requires_grad_(t.requires_grad), given)
    rows, twin_rows = arguments[0], twins[0][0].detach()
    actual = OURS[name](*arguments, **options)
    if "max_norm" in options:
        with torch.no_grad():
            THEIRS[name](*twins[0], **twins[1])
        assert_rounded(rows, twin_rows)
        # The lookup reads the rows as they were rounded.
        twin_rows.copy_(widened(rows))
        del twins[1]["max_norm"]
    expected = reference(name, *twins[0], **twins[1])
    assert (actual.dtype, actual.device) == (rows.dtype, rows.device)
    assert actual.is_contiguous()
    assert actual.requires_grad == expected.requires_grad
    if name == "embedding_bag":
        assert_rounded(actual, expected.detach())
    else:
        torch.testing.assert_close(widened(actual), expected.detach(), rtol=0, atol=0)
    if not actual.requires_grad:
        return

    def trained(tree):
        return [leaf for leaf in tree_leaves(tree) if getattr(leaf, "requires_grad", False)]

    gradient = torch.randn_like(expected).to(actual.dtype)
    ours = torch.autograd.grad(actual, trained(given), gradient.to(actual.device))
    theirs = torch.autograd.grad(expected, trained(twins), widened(gradient))
    assert ours[0].is_sparse == (options.get("sparse", False) and rows.requires_grad)
    for found, wanted in zip(ours, theirs, strict=True):
        assert_rounded(found, wanted)
