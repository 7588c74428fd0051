"""Lookups under PyTorch's transforms, and with unusual arguments."""

import inspect
import warnings

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import rowpool
from support import assert_same

LOOKUPS = [
    lambda ids, weight: rowpool.index_select(weight, 0, ids),
    rowpool.embedding,
    lambda ids, weight: rowpool.embedding_bag(ids[:, None], weight),
]


@pytest.fixture
def ids(device):
    return torch.tensor([1, 3, 1], device=device)


@pytest.fixture
def weight(device):
    return torch.arange(8.0, device=device).view(4, 2)


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize("look_up", LOOKUPS)
def test_vmap_keeps_gradients(look_up, ids, weight):
    weights = torch.stack([weight, -weight]).requires_grad_()
    torch.vmap(lambda rows: look_up(ids, rows))(weights).sum().backward()
    assert weights.grad[..., 0].tolist() == [[0, 2, 0, 1]] * 2


@pytest.mark.parametrize("look_up", LOOKUPS)
def test_a_graph_traced_without_grad_trains(look_up, ids, weight):
    graph = make_fx(lambda rows: look_up(ids, rows))(weight)
    graph(weight.requires_grad_()).sum().backward()
    assert weight.grad[:, 0].tolist() == [0, 2, 0, 1]


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize("look_up", LOOKUPS)
def test_differentiating_transforms_are_refused_by_name(look_up, ids, weight):
    with pytest.raises(NotImplementedError, match=r"torch\.func\.grad"):
        torch.func.grad(lambda rows: look_up(ids, rows).sum())(weight)
    with pytest.raises(NotImplementedError, match="jvp"):
        torch.func.jvp(lambda rows: look_up(ids, rows), (weight,), (weight,))
    beside = torch.func.grad(lambda factor: (look_up(ids, weight) * factor).sum())
    assert beside(weight[0, 0]) == weight[ids].sum()


@pytest.mark.parametrize(
    ("name", "value"), [("scale", torch.tensor(2.0)), ("scale", "2"), ("output_dtype", torch.int8)]
)
def test_a_bad_option_is_refused_before_rows_change(ids, weight, name, value):
    before = weight.clone()
    with pytest.raises((TypeError, RuntimeError), match=name):
        rowpool.embedding(ids, weight, max_norm=1, **{name: value})
    assert_same(weight, before)


def test_embedding_takes_jagged_ids(ids, weight):
    jagged = torch.nested.nested_tensor_from_jagged(ids, ids.new_tensor([0, 2, 3]))
    output = rowpool.embedding(jagged, weight.requires_grad_())
    assert output.shape == (*jagged.shape, 2)
    assert_same(output.values(), weight[ids])
    output.values().sum().backward()
    assert weight.grad[:, 0].tolist() == [0, 2, 0, 1]


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.int16])
def test_bags_take_narrow_integers(ids, weight, dtype):
    offsets = ids.new_tensor([0, 2])
    for narrow in [(ids.to(dtype), offsets), (ids, offsets.to(dtype))]:
        assert rowpool.embedding_bag(narrow[0], weight, narrow[1]).tolist() == [[4, 5], [2, 3]]


def test_a_copied_weight_warns_once(ids, weight):
    columns = weight.T.contiguous().T
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        rowpool.embedding(ids, columns)
        assert not caught
        rowpool.embedding_bag(ids[None], columns)
        rowpool.embedding(ids, columns, scale=2.0)
    assert ["last stride" in str(warning.message) for warning in caught] == [True]


@pytest.mark.parametrize("stride", [0, 1])
def test_max_norm_refuses_shared_memory(ids, weight, stride):
    with pytest.raises(RuntimeError, match=r"max_norm .* share memory"):
        rowpool.embedding(ids, weight.as_strided((4, 2), (stride, 1)), max_norm=1)


def test_a_negative_max_norm_is_refused(ids, weight):
    with pytest.raises(ValueError, match="max_norm"):
        rowpool.embedding(ids, weight, max_norm=-1)


def test_nan_is_the_greatest_value(ids, weight):
    weight[1, 0] = torch.nan
    output = rowpool.embedding_bag(ids.new_tensor([[1, 3], [3, 1]]), weight, mode="max")
    assert output.isnan().tolist() == [[True, False]] * 2


@pytest.mark.parametrize("base", [rowpool.nn.Embedding, rowpool.nn.EmbeddingBag])
def test_constructors(base, weight):
    class Words(base):
        def __init__(self, size):
            super().__init__(size, 2)

    assert list(inspect.signature(Words).parameters) == ["size"]
    assert {"num_embeddings", "on_fault"} <= set(inspect.signature(base).parameters)
    assert not base.from_pretrained(weight, on_fault="count")._faults.raises
    assert base.from_pretrained(weight, False).weight.requires_grad
