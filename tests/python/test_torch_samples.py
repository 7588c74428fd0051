"""PyTorch's own sample and error inputs, and where Rowpool differs on purpose."""

import pytest
import torch
import torch.nn.functional as F  # noqa: N812
from torch.autograd import forward_ad

import rowpool
from lookup_support import OURS, THEIRS, compare
from support import FLOAT_DTYPES, assert_same

FLOATS = [*FLOAT_DTYPES, torch.float64]
OTHERS = [torch.bool, torch.uint8, torch.int16, torch.int64, torch.complex64, torch.complex128]


@pytest.fixture(scope="module")
def database():
    # The import would otherwise forbid later tests to set torch.backends' flags.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.backends, "disable_global_flags", lambda: None)
        from torch.testing._internal.common_methods_invocations import op_db
    names = {"index_select", "nn.functional.embedding", "nn.functional.embedding_bag"}
    return {info.name.split(".")[-1]: info for info in op_db if info.name in names}


@pytest.mark.parametrize(
    ("name", "dtype"),
    [(name, dtype) for name in OURS for dtype in FLOATS] + [("index_select", t) for t in OTHERS],
    ids=str,
)
def test_samples(database, device, name, dtype):
    trains = dtype.is_floating_point or dtype.is_complex
    # Some samples come only without gradients, though they have them.
    samples = list(database[name].reference_inputs(device, dtype, requires_grad=False))
    assert samples
    for sample in samples:
        weights = sample.kwargs.get("per_sample_weights")
        if weights is not None:
            weights.requires_grad_()
        compare(name, sample.input.requires_grad_(trains), *sample.args, **sample.kwargs)


@pytest.mark.parametrize("name", ["index_select", "embedding"])
def test_error_inputs(database, device, name):
    cases = list(database[name].error_inputs(device))
    assert cases
    for case in cases:
        sample = case.sample_input
        with pytest.raises(case.error_type, match=case.error_regex):
            OURS[name](sample.input, *sample.args, **sample.kwargs)


ROWS = torch.arange(12.0).view(4, 3)
IDS = torch.tensor([1, 0, 3])
STARTS = torch.tensor([0, 2])
BAGS = {"offsets": STARTS}


@pytest.mark.parametrize(
    ("name", "arguments", "options"),
    [
        ("index_select", (ROWS, 2, IDS), {}),
        ("index_select", (ROWS, -3, IDS), {}),
        ("index_select", (ROWS, 0, IDS[None]), {}),
        ("index_select", (ROWS, 0, IDS.float()), {}),
        ("index_select", (ROWS, 0, IDS.short()), {}),
        ("index_select", (ROWS, 0, [1]), {}),
        ("index_select", (ROWS[0, 0], 0, IDS * 0), {}),
        ("index_select", (ROWS, 0, IDS + 1), {}),
        ("index_select", (ROWS, 1, IDS), {}),
        ("index_select", (ROWS, 0, -IDS), {}),
        ("index_select", (ROWS[:0], 0, IDS), {}),
        ("index_select", (ROWS, 0, IDS), {"out": torch.empty(3, 3, dtype=torch.int32)}),
        ("index_select", (ROWS, 0, IDS), {"out": ROWS[1:]}),
        ("index_select", (ROWS, 0, IDS), {"out": torch.empty(3, 3, requires_grad=True)}),
        ("embedding", (ROWS, IDS + 1), {}),
        ("embedding", (ROWS, -IDS), {}),
        ("embedding", (ROWS, IDS.float()), {}),
        ("embedding", (ROWS, [1]), {}),
        ("embedding", (ROWS, IDS), {"padding_idx": 4}),
        ("embedding", (ROWS, IDS), {"padding_idx": -5}),
        ("embedding", (ROWS, IDS + 9), {"max_norm": 1.0}),
        ("embedding_bag", (ROWS, IDS), {}),
        ("embedding_bag", (ROWS[0], IDS), BAGS),
        ("embedding_bag", (ROWS.long(), IDS), BAGS),
        ("embedding_bag", (ROWS, IDS + 1), BAGS),
        ("embedding_bag", (ROWS, IDS[None]), BAGS),
        ("embedding_bag", (ROWS, IDS[None, None]), {}),
        ("embedding_bag", (ROWS, IDS), {"offsets": STARTS[None]}),
        ("embedding_bag", (ROWS, IDS), {"offsets": STARTS + 1}),
        ("embedding_bag", (ROWS, IDS), {"offsets": STARTS * 2}),
        ("embedding_bag", (ROWS, IDS), {"offsets": STARTS[:0], "include_last_offset": True}),
        ("embedding_bag", (ROWS, IDS), BAGS | {"mode": "min"}),
        ("embedding_bag", (ROWS, IDS), BAGS | {"mode": "max", "sparse": True}),
        ("embedding_bag", (ROWS, IDS), BAGS | {"mode": "max", "scale_grad_by_freq": True}),
        ("embedding_bag", (ROWS, IDS), BAGS | {"padding_idx": 4}),
        ("embedding_bag", (ROWS, IDS), BAGS | {"per_sample_weights": ROWS[0]}),
        ("embedding_bag", (ROWS, IDS), BAGS | {"mode": "sum", "per_sample_weights": ROWS[:, 0]}),
        ("embedding_bag", (ROWS, IDS), BAGS | {"mode": "sum", "per_sample_weights": IDS.double()}),
    ],
)
def test_errors_have_pytorchs_types(name, arguments, options):
    with pytest.raises(Exception, match=r".") as theirs:
        THEIRS[name](*arguments, **options)
    # For a type that it has no kernel for, PyTorch raises a subclass.
    wanted = theirs.type if arguments[0].is_floating_point() else RuntimeError
    with pytest.raises(wanted):
        OURS[name](*arguments, **options)
    assert_same(ROWS, torch.arange(12.0).view(4, 3))


def test_difference_a_sparse_gradient_can_be_scaled_by_frequency(device):
    ids, options = torch.tensor([1, 1, 2]), {"sparse": True, "scale_grad_by_freq": True}
    with pytest.raises(RuntimeError, match="scale_grad_by_freq not supported"):
        F.embedding(ids, ROWS.clone().requires_grad_(), **options).sum().backward()
    rows = ROWS.to(device, copy=True).requires_grad_()
    rowpool.embedding(ids.to(device), rows, **options).sum().backward()
    assert rows.grad.to_dense()[:, 0].tolist() == [0, 1, 1, 0]


def test_difference_bags_scale_by_each_ids_own_frequency(device):
    rows = ROWS.to(device, copy=True).requires_grad_()
    ids = torch.tensor([[1, 1, 1, 2, 3, 3]], device=device)
    rowpool.embedding_bag(ids, rows, mode="sum", scale_grad_by_freq=True).sum().backward()
    assert_same(rows.grad[:, 0], torch.tensor([0.0, 1, 1, 1]))


def test_difference_a_sparse_gradient_has_an_entry_for_every_id(device):
    rows = ROWS.to(device, copy=True).requires_grad_()
    output = rowpool.embedding(torch.tensor([2, 0, 2], device=device), rows, 0, sparse=True)
    (gradient,) = torch.autograd.grad(output.sum(), rows)
    assert not gradient.is_coalesced()
    assert gradient._indices().tolist() == [[2, 2, 2]]
    assert sorted(gradient._values()[:, 0].tolist()) == [0, 0, 2]


def test_difference_bags_of_no_ids_give_zeros(device):
    ids = torch.empty(2, 0, dtype=torch.int64, device=device)
    assert_same(rowpool.embedding_bag(ids, ROWS.to(device)), torch.zeros(2, 3))


def test_difference_falling_offsets_are_refused():
    with pytest.raises(IndexError, match="offset 1 at position 2"):
        rowpool.embedding_bag(IDS, ROWS, torch.tensor([0, 2, 1]))


def test_difference_a_negative_norm_type_is_refused():
    with pytest.raises(ValueError, match="norm_type is -1"):
        rowpool.embedding(IDS, ROWS.clone(), max_norm=1.0, norm_type=-1.0)


def test_difference_forward_mode_and_function_transforms_raise():
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="jvp"):
        rowpool.index_select(forward_ad.make_dual(ROWS, ROWS), 0, IDS)
    with pytest.raises(RuntimeError, match="functorch transforms"):
        torch.func.grad(lambda rows: rowpool.embedding(IDS, rows).sum())(ROWS)
