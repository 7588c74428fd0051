"""EmbeddingTables with tables in host memory. The CPU has no cache, but has both storages."""

import copy
import gc
import io
import itertools
import pickle
from multiprocessing.reduction import ForkingPickler

import pytest
import torch

import support
from rowpool import _pinned, optim
from rowpool.nn import CacheCounts, EmbeddingTables
from support import Batch, assert_same, every_rule, make_batch, snapshot, train

SHAPES = [(900, 16), (7, 5), (1200, 36), (800, 16)]
CACHED = {"host_tables": True, "cache_fraction": 0.1}
MIXED = {"host_tables": [0, 2, -1], "cache_fraction": [0.05, 0, 0, 0.2]}
PLACEMENTS = {"uncached": {"host_tables": True}, "cached": CACHED, "mixed": MIXED}
every_placement = pytest.mark.parametrize("placement", PLACEMENTS.values(), ids=PLACEMENTS)


def make_pair(device, placement=CACHED, **options):
    """Tables with that placement, and the same ones on the device."""
    expected = support.make_tables(device, SHAPES, **options)
    tables = support.make_tables(device, SHAPES, **placement, **options)
    tables.load_state_dict(expected.state_dict())
    return tables, expected


def draw(device, count=6, **options):
    return [make_batch(device, SHAPES, 20, **options) for _ in range(count)]


def train_both(pair, batches):
    for batch in batches:
        assert_same(*(train(tables, batch) for tables in pair))


def assert_same_state(pair):
    assert_same(*map(snapshot, pair))


@every_rule
@every_placement
def test_every_optimizer_gives_the_devices_bits(device, placement, optimizer):
    pair = make_pair(device, placement, optimizer=optimizer)
    train_both(pair, draw(device, pruned=True))
    assert_same_state(pair)


@pytest.mark.parametrize("pooling", ["mean", "none"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_other_poolings_and_stochastic_rounding(device, pooling, dtype):
    pair = make_pair(device, MIXED, pooling=pooling, dtype=dtype)
    train_both(pair, draw(device))
    assert_same_state(pair)


def test_the_weights_get_the_same_gradient(device):
    pair = make_pair(device)
    for batch in draw(device, weighted=True):
        weights = [batch.weights.clone().requires_grad_() for _ in pair]
        for tables, own in zip(pair, weights, strict=True):
            train(tables, batch._replace(weights=own))
        assert_same(weights[0].grad, weights[1].grad)


def test_blocks_with_and_without_gradients(device):
    sizes = [[3, 9], [1, 0], [12, 4]]
    expected = support.make_tables(device)
    tables = support.make_tables(device, **CACHED)
    tables.load_state_dict(expected.state_dict())
    blocks = tables.blocks(sizes)
    for _ in range(4):
        batch = support.make_block_batch(device, sizes)
        tables.prefetch(batch.ids, batch.offsets, blocks=blocks)
        for module in (tables, expected):
            module(*batch, blocks=blocks).square().sum().backward()
        with torch.no_grad():
            assert_same(tables(*batch, blocks=blocks), expected(*batch, blocks=blocks))


def test_several_calls_and_micro_batches_make_one_update(device):
    pair, batches = make_pair(device), draw(device, 20)
    for tables in pair:
        with tables.accumulate():
            for batch in batches[2:]:
                train(tables, batch)
        (tables(*batches[0]) * tables(*batches[1])).sum().backward()
    assert support.steps_taken(pair[0]) == 1
    assert_same_state(pair)


def test_frozen_tables_stay(device):
    pair = make_pair(device)
    train_both(pair, draw(device, 2))
    for tables in pair:
        tables.freeze(0)
    train_both(pair, draw(device))
    assert_same_state(pair)


def test_views_are_current_and_writable(device):
    pair = make_pair(device, optimizer=optim.Adam(0.1))
    for _ in range(2):
        train_both(pair, draw(device, 2))
        assert_same(*(tables.optimizer_state(2) for tables in pair))
        train_both(pair, draw(device, 2))
        for tables in pair:
            assert tables.weight(0).device == tables.storage.device
            tables.weight(0).mul_(2)
    assert_same_state(pair)


def test_flush_brings_an_earlier_view_up_to_date(device):
    tables, expected = pair = make_pair(device)
    view = tables.weight(0)
    train_both(pair, draw(device))
    tables.flush()
    assert_same(view, expected.weight(0))
    tables.flush(evict=True)
    for rows in (view, expected.weight(0)):
        rows.neg_()
    train_both(pair, draw(device))


def test_a_checkpoint_does_not_depend_on_the_placement(device):
    tables, expected = pair = make_pair(device, optimizer=optim.Adam(0.1))
    train_both(pair, draw(device))
    state = tables.state_dict()
    assert state["tables.0.weight"].is_cpu
    assert state["tables.0.optimizer.exp_avg"].is_cpu
    torch.save(state, file := io.BytesIO())
    saved = snapshot(expected)
    train_both(pair, draw(device))
    file.seek(0)
    for module, source in zip(pair, (saved, torch.load(file)), strict=True):
        module.load_state_dict(source)
    train_both(pair, draw(device))
    assert_same_state(pair)


def test_a_state_dict_can_be_filled_in_place(device):
    pair = make_pair(device)
    saved = snapshot(pair[1])
    train_both(pair, batches := draw(device))
    for tables in pair:
        for key, view in tables.state_dict().items():
            view.copy_(saved[key])
    train_both(pair, batches)


def test_a_state_dict_outlives_its_module(device):
    tables, expected = make_pair(device)
    state = tables.state_dict()
    del tables
    gc.collect()
    assert_same(state, expected.state_dict())


def pickled(tables):
    torch.save(tables, file := io.BytesIO())
    file.seek(0)
    return torch.load(file, weights_only=False)


@pytest.mark.parametrize(
    "change",
    [copy.deepcopy, pickled, torch.nn.Module.half, lambda one: one.cpu().to(one.step.device)],
    ids=["copy", "pickle", "cast", "move"],
)
def test_copies_casts_and_moves_keep_what_the_cache_held(device, change):
    pair = make_pair(device, optimizer=optim.Adam(0.1))
    train_both(pair, draw(device))
    pair = [change(tables).to(device) for tables in pair]
    assert (pair[0].cache_bytes > 0) == (device == "cuda")
    train_both(pair, draw(device))
    assert_same_state(pair)


@pytest.mark.parametrize("assign", [False, True])
def test_meta_tables_take_their_memory_later(device, assign):
    expected = support.make_tables(device, SHAPES)
    tables = support.make_tables("meta", SHAPES, **MIXED)
    if not assign:
        tables.to_empty(device=device)
    tables.load_state_dict(expected.state_dict(), assign=assign)
    train_both((tables, expected), draw(device))


def test_reset_parameters_forgets_the_cache(device):
    tables, expected = pair = make_pair(device, optimizer=optim.Adam(0.1))
    train_both(pair, batches := draw(device))
    tables.reset_parameters()
    assert not tables.optimizer_state(0)["exp_avg"].any()
    assert not (tables.weight(0) == expected.weight(0)).any()
    expected.load_state_dict(tables.state_dict())
    train_both(pair, batches)


def test_share_memory_takes_the_host_tables():
    tables = support.make_tables("cpu", **CACHED).share_memory()
    received = pickle.loads(ForkingPickler.dumps(tables))  # As another process does.
    apart = copy.deepcopy(tables)
    tables.weight(0).fill_(7)
    assert received.weight(0).eq(7).all()
    assert apart.weight(0).ne(7).all()


def test_only_the_other_tables_are_in_the_storage():
    tables = EmbeddingTables(SHAPES, optimizer=optim.Adam(0.1), device="meta", **MIXED)
    assert (tables.host_tables, tables.storage_offsets) == ((0, 2, 3), (0, 0, 14400, 57600))
    assert len(tables.storage) == len(tables.flat_optimizer_state()["exp_avg"]) == 35
    assert tables._layout_text.endswith(" host 0 45 2 0 3 160")
    assert type(tables._layout).decode(tables._layout_text) == tables._layout


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"host_tables": 1}, TypeError, "host_tables is 1"),
        ({"host_tables": [True, False]}, TypeError, "host_tables holds True"),
        ({"host_tables": torch.tensor([False, True])}, TypeError, "host_tables holds False"),
        ({"host_tables": [4]}, IndexError, "host_tables holds 4; there are 4"),
        ({"cache_fraction": 0.1}, ValueError, "there are no host_tables"),
        (CACHED | {"cache_fraction": 1.5}, ValueError, "cache_fraction is 1.5"),
        (CACHED | {"cache_fraction": float("nan")}, ValueError, "cache_fraction is nan"),
        (CACHED | {"cache_fraction": None}, TypeError, "cache_fraction is None"),
        (CACHED | {"cache_fraction": [0.1]}, ValueError, "1 entries for 4 tables"),
        (MIXED | {"cache_fraction": [0.1] * 4}, ValueError, r"cache_fraction\[1\] is 0.1, but"),
        (CACHED | {"optimizer": None}, ValueError, "host_tables needs an optimizer"),
    ],
)
def test_a_bad_placement_is_named(options, error, message):
    with pytest.raises(error, match=message):
        EmbeddingTables(SHAPES, device="meta", **options)


def test_a_prefetch_checks_its_arguments_without_a_cache_too(device):
    with pytest.raises(TypeError, match="ids"):
        support.make_tables(device, SHAPES, host_tables=True).prefetch("a", None)


def test_a_bad_id_is_reported_once(device):
    tables = support.make_tables(device, SHAPES, on_fault="repair", **CACHED)
    batch = draw(device, 1)[0]
    batch.ids[0] = 10**6
    tables.prefetch(batch.ids, batch.offsets)
    train(tables, batch).cpu()
    assert tables.fault_count == 1


@pytest.mark.compile
def test_a_compiled_model_breaks_its_graph_there(device):
    tables, expected = make_pair(device)
    compiled = torch.compile(lambda *batch: 2 * tables(*batch), backend="aot_eager")
    for batch in draw(device, 3):
        compiled(*batch).sum().backward()
        (2 * expected(*batch)).sum().backward()
    assert_same_state((tables, expected))
    with pytest.raises(Exception, match="run only eagerly"):
        torch.compile(tables, backend="eager", fullgraph=True)(*batch)
    with pytest.raises(NotImplementedError, match="cannot be exported or traced"):
        torch.export.export(tables, batch[:2])


def distinct_rows(batch):
    ends = batch.offsets[::20].tolist()
    return sum(len(batch.ids[a:b].unique()) for a, b in itertools.pairwise(ends))


def test_each_distinct_row_is_counted_once(cuda):
    tables = support.make_tables(cuda, SHAPES, host_tables=True, cache_fraction=1)
    rows = distinct_rows(batch := draw(cuda, 1)[0])
    tables.prefetch(batch.ids, batch.offsets)
    train(tables, batch)
    assert tables.cache_counts() == CacheCounts(misses=rows)
    tables.flush()
    train(tables, batch)
    assert tables.cache_counts() == CacheCounts(hits=rows, misses=rows)
    assert tables.cache_counts().hit_rate == 0.5


def test_the_gpu_holds_only_the_cache(cuda):
    support.need_caching_allocator(cuda)
    before = torch.cuda.memory_allocated()
    tables = EmbeddingTables([(100_000, 128)], device=cuda, **CACHED)
    assert 5_120_000 < tables.cache_bytes <= torch.cuda.memory_allocated() - before < 6_500_000


def skewed(count, rows=200_000, ids=40_000):
    offsets = torch.arange(0, ids + 1, 10, device="cuda")
    return [
        Batch((torch.rand(ids, device="cuda") ** 4 * rows).long(), offsets) for _ in range(count)
    ]


def make_large_pair(fraction):
    expected = support.make_tables("cuda", [(200_000, 64)])
    tables = support.make_tables("cuda", [(200_000, 64)], host_tables=True, cache_fraction=fraction)
    tables.load_state_dict(expected.state_dict())
    return tables, expected


@pytest.mark.parametrize("fraction", [0.05, 0.3])
@pytest.mark.parametrize("order", ["before forward", "after forward", "copies"])
def test_the_next_batch_is_prefetched_on_another_stream(cuda, order, fraction):
    tables, expected = pair = make_large_pair(fraction)
    batches, side, outputs = skewed(30), torch.cuda.Stream(cuda), []
    torch.cuda.synchronize()

    def prefetch(batch):
        with torch.cuda.stream(side):
            tables.prefetch(batch.ids.int() if order == "copies" else batch.ids, batch.offsets)

    for batch, following in itertools.pairwise(batches):
        torch.cuda._sleep(1_000_000)  # Lets the host run ahead, so that the streams overlap.
        if order == "before forward":
            prefetch(following)
        outputs.append(tables(*batch))
        if order != "before forward":
            prefetch(following)
        outputs[-1].backward(outputs[-1].detach().cos())
    for batch, output in zip(batches, outputs, strict=False):
        assert_same(output.detach(), train(expected, batch))
    assert tables.cache_counts().write_backs > 0
    assert_same_state(pair)


@pytest.mark.graph
def test_dropping_tables_does_not_end_a_capture(cuda):
    held = [EmbeddingTables(SHAPES, device=cuda, host_tables=True)]
    count, graph = torch.zeros(1, device=cuda), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        held.clear()
        gc.collect()
        count.add_(1)
    graph.replay()
    assert (count.item(), _pinned._unused.empty()) == (1, False)
    EmbeddingTables(SHAPES, device=cuda, host_tables=True)
    assert _pinned._unused.empty()


@pytest.mark.parametrize("prefetches", [False, True])
def test_a_step_replays_in_a_graph(cuda, prefetches):
    tables, expected = pair = make_large_pair(0.3)
    batches, side = skewed(12), torch.cuda.Stream(cuda)
    now, following = (batch._replace(ids=batch.ids.clone()) for batch in batches[:2])

    def step():
        output, main = tables(*now), torch.cuda.current_stream()
        if prefetches:
            side.wait_stream(main)
            with torch.cuda.stream(side):
                tables.prefetch(following.ids, following.offsets)
        output.backward(output.detach().cos())
        if prefetches:
            main.wait_stream(side)
        return output.detach()

    graph, output = support.capture(step)
    train(expected, now)
    for batch, later in itertools.pairwise(batches):
        now.ids.copy_(batch.ids)
        following.ids.copy_(later.ids)
        graph.replay()
        assert_same(output, train(expected, batch))
    train_both(pair, batches[:2])
    assert_same_state(pair)
