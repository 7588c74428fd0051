"""The numbers, against independent references."""

import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import rowpool
from rowpool.optim import SGD, RowwiseAdagrad
from support import (
    FLOAT_DTYPES,
    SHAPES,
    Batch,
    Reference,
    assert_near,
    assert_same,
    make_batch,
    make_tables,
    snapshot,
    steps_taken,
    train,
)

# A large epsilon keeps Adagrad well conditioned where a row's gradients nearly cancel.
OPTIMIZERS = [SGD(lr=0.1), RowwiseAdagrad(lr=0.1, eps=0.01)]
DIMS = st.sampled_from([1, 3, 4, 8, 17, 32, 64, 100, 128, 260])
INDEX_DTYPES = st.sampled_from([torch.int32, torch.int64])


def check_step(tables, features, pooling, optimizer, batch, roundings=1):
    reference = Reference(tables, features, pooling, optimizer)
    output = tables(*batch)
    assert output.shape[1] == tables.output_dim
    assert_near(output.detach(), reference.forward(batch))
    gradient = torch.randn(output.shape).to(output.device, output.dtype)
    output.backward(gradient)
    reference.update(batch, gradient)
    reference.check(tables, roundings)
    rowpool.check()


@pytest.mark.parametrize("pooling", ["sum", "mean", "none"])
@given(data=st.data())
def test_random_tables_follow_the_reference(device, pooling, data):
    torch.manual_seed(data.draw(st.integers(0, 1000)))
    shapes = data.draw(st.lists(st.tuples(st.integers(1, 40), DIMS), min_size=1, max_size=4))
    features = data.draw(st.lists(st.integers(0, len(shapes) - 1), min_size=1, max_size=5))
    optimizer = data.draw(st.sampled_from(OPTIMIZERS))
    stochastic = data.draw(st.booleans())
    tables = make_tables(
        device,
        shapes,
        feature_tables=features,
        pooling=pooling,
        optimizer=optimizer,
        dtype=data.draw(st.sampled_from(FLOAT_DTYPES)),
        output_dtype=data.draw(st.sampled_from(FLOAT_DTYPES)),
        stochastic_rounding=stochastic,
    )
    for _ in range(2):
        ids, offsets, weights = make_batch(
            device,
            [shapes[table] for table in features],
            data.draw(st.sampled_from([3, 1, 0, 9])),
            longest=data.draw(st.sampled_from([5, 1, 0, 20])),
            weighted=pooling != "none" and data.draw(st.booleans()),
            pruned=data.draw(st.booleans()),
            capacity=data.draw(st.sampled_from([None, 1000])),
        )
        batch = Batch(ids.to(data.draw(INDEX_DTYPES)), offsets.to(data.draw(INDEX_DTYPES)), weights)
        check_step(tables, features, pooling, optimizer, batch, roundings=2 if stochastic else 1)


@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=repr)
@pytest.mark.parametrize(
    ("shapes", "batch_size", "longest"),
    [([(20, 4)] * 1000, 2, 2), ([(2, 32), (5000, 64)], 3, 5000), ([(3000, 16)], 4000, 3)],
    ids=["many tables", "long bags and hot rows", "many bags"],
)
def test_large_batches_follow_the_reference(device, optimizer, shapes, batch_size, longest):
    tables = make_tables(device, shapes, pooling="mean", optimizer=optimizer)
    batch = make_batch(device, shapes, batch_size, longest=longest)
    check_step(tables, range(len(shapes)), "mean", optimizer, batch)


@pytest.mark.parametrize("pooling", ["sum", "mean"])
def test_sgd_matches_embedding_bag(device, pooling):
    tables = make_tables(device, [(30, 12)], pooling=pooling, optimizer=SGD(lr=0.1))
    peer = torch.nn.EmbeddingBag.from_pretrained(
        tables.weight(0).to("cpu", torch.float64), False, mode=pooling, include_last_offset=True
    )
    for _ in range(3):
        batch = make_batch("cpu", [(30, 12)])
        assert_near(train(tables, batch.to(device)), train(peer, batch))
        torch.optim.SGD(peer.parameters(), lr=0.1).step()
        peer.zero_grad()
    assert_near(tables.weight(0), peer.weight.detach())
    assert steps_taken(tables) == 3


@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=repr)
@pytest.mark.parametrize(
    ("pooling", "weighted"), [("sum", False), ("sum", True), ("mean", False), ("none", False)]
)
def test_training_matches_fbgemm_on_the_cpu(optimizer, pooling, weighted):
    fbgemm = pytest.importorskip("fbgemm_gpu.split_table_batched_embeddings_ops_training")
    shapes = [(40, 8), (9, 8 if pooling == "none" else 20)]
    features = [0, 0, 1]
    tables = make_tables(
        "cpu", shapes, feature_tables=features, pooling=pooling, optimizer=optimizer
    )
    kinds = {SGD: "EXACT_SGD", RowwiseAdagrad: "EXACT_ROWWISE_ADAGRAD"}
    peer = fbgemm.SplitTableBatchedEmbeddingBagsCodegen(
        [(*shape, fbgemm.EmbeddingLocation.HOST, fbgemm.ComputeDevice.CPU) for shape in shapes],
        feature_table_map=features,
        pooling_mode=fbgemm.PoolingMode[pooling.upper()],
        optimizer=fbgemm.OptimType[kinds[type(optimizer)]],
        learning_rate=optimizer.lr,
        eps=getattr(optimizer, "eps", 0),
        device=torch.device("cpu"),
    )
    for table, rows in enumerate(peer.split_embedding_weights()):
        rows.copy_(tables.weight(table))
    for _ in range(3):
        batch = make_batch("cpu", [shapes[table] for table in features], weighted=weighted)
        assert_near(train(tables, batch), train(peer, batch).double())
    for table, rows in enumerate(peer.split_embedding_weights()):
        assert_near(tables.weight(table), rows.double())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_stochastic_rounding_keeps_updates_that_nearest_loses(device, dtype):
    nudge = torch.finfo(dtype).eps / 8
    batch = Batch(torch.arange(64), torch.arange(65)).to(device)

    def nudged(**options):
        tables = make_tables(device, [(64, 256)], dtype=dtype, optimizer=SGD(nudge), **options)
        tables.weight(0).fill_(1.5)
        train(tables, batch, torch.ones(64, 256, device=device))
        return 1.5 - tables.weight(0).double()

    assert not nudged(stochastic_rounding=False).any()
    assert nudged(seed=1).mean().item() == pytest.approx(nudge, rel=0.1)
    assert torch.equal(nudged(seed=1), nudged(seed=1))
    assert not torch.equal(nudged(seed=1), nudged(seed=2))


def test_bits_do_not_depend_on_threads_or_on_spare_ids(device):
    tables = make_tables(device, dtype=torch.float16)
    twin = copy.deepcopy(tables)
    padded = make_batch(device, SHAPES, 2000, capacity=30000)
    exact = Batch(padded.ids[: padded.offsets[-1]], padded.offsets)
    gradient = torch.randn(2000, tables.output_dim, device=device)
    threads = torch.get_num_threads()
    try:
        torch.set_num_threads(1)
        expected = train(twin, exact, gradient)
        torch.set_num_threads(3)
        assert_same(train(tables, padded, gradient), expected)
    finally:
        torch.set_num_threads(threads)
    assert_same(snapshot(tables), snapshot(twin))
