"""QuantizedTables with tables in host memory."""

import copy
import threading

import pytest
import torch

from quantized_support import FORMATS, MIXED, make_remapping, make_values
from rowpool.nn import QuantizedTables
from support import assert_same, make_batch

SHAPES = [(900, 16), (7, 5), (1200, 36)]
PLACEMENT = {"host_tables": [0, 2], "cache_fraction": 0.1}


def make_pair(device, formats=MIXED, **options):
    values = make_values(SHAPES)
    return [
        QuantizedTables.from_tensors(values, formats, device=device, **options, **placement)
        for placement in (PLACEMENT, {})
    ]


def assert_same_lookups(pair, batches=None):
    device = pair[0].storage.device
    for batch in batches or [make_batch(device, SHAPES, 20, pruned=True) for _ in range(4)]:
        assert_same(*(tables(*batch) for tables in pair))


@pytest.mark.parametrize("formats", FORMATS)
@pytest.mark.parametrize(("pooling", "row_alignment"), [("sum", 16), ("mean", 1), ("none", 16)])
def test_every_format_gives_the_devices_bits(device, formats, pooling, row_alignment):
    assert_same_lookups(
        pair := make_pair(device, formats, pooling=pooling, row_alignment=row_alignment)
    )
    assert (pair[0].cache_counts().misses > 0) == (device == "cuda")
    assert pair[0].cache_counts().write_backs == 0


def test_changed_rows_and_remappings_are_not_served_from_the_cache(device):
    pair, batches = make_pair(device), [make_batch(device, SHAPES, 8)]
    ids, values = torch.arange(900, device=device), torch.randn(900, 16, device=device)
    remappings = [make_remapping(900, 900), None, make_remapping(1200, 1200)]
    state = make_pair(device)[1].state_dict()
    for change in [
        lambda tables: tables.replace_rows(0, ids, values),
        lambda tables: tables.set_remappings(remappings),
        lambda tables: tables.padded_rows(2).zero_(),
        lambda tables: tables.load_state_dict(state),
    ]:
        assert_same_lookups(pair, batches)
        pair[0].prefetch(*batches[0][:2])
        for tables in pair:
            change(tables)
    assert_same_lookups(pair, batches)


def test_a_checkpoint_does_not_depend_on_the_placement(device):
    tables, expected = make_pair(device)
    assert_same(state := tables.state_dict(), expected.state_dict())
    rebuilt = QuantizedTables.from_state_dict(state, device=device, host_tables=True)
    assert (rebuilt.host_tables, len(rebuilt.storage)) == ((0, 1, 2), 0)
    assert rebuilt.nbytes == tables.nbytes == expected.nbytes
    for other in (rebuilt, copy.deepcopy(tables), tables.cpu().to(device)):
        assert_same_lookups((other, expected))


def test_new_tables_are_zeros(device):
    tables = QuantizedTables(SHAPES, "int4", device=device, **PLACEMENT)
    assert not tables(*make_batch(device, SHAPES)).any()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_tracers_are_refused():
    tables, batch = make_pair("cpu")[0], make_batch("cpu", SHAPES)[:2]
    for trace in [
        torch.jit.script,
        torch.fx.symbolic_trace,
        lambda module: torch.export.export(module, batch),
    ]:
        with pytest.raises(NotImplementedError, match="run only eagerly"):
            trace(tables)


@pytest.mark.compile
def test_a_compiled_model_breaks_its_graph_there(device):
    tables, expected = make_pair(device)
    compiled = torch.compile(lambda *batch: 2 * tables(*batch), backend="aot_eager")
    batch = make_batch(device, SHAPES)
    assert_same(compiled(*batch), 2 * expected(*batch))


def test_threads_share_one_cache_from_their_own_streams(cuda):
    tables, expected = make_pair(cuda)
    batches = [make_batch(cuda, SHAPES, 20) for _ in range(40)]
    outputs = {}

    def serve(worker):
        with torch.cuda.stream(torch.cuda.Stream()), torch.inference_mode():
            outputs[worker] = [tables(*batch) for batch in batches[worker::4]]

    torch.cuda.synchronize()
    threads = [threading.Thread(target=serve, args=[worker]) for worker in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    torch.cuda.synchronize()
    for index, batch in enumerate(batches):
        assert_same(outputs[index % 4][index // 4], expected(*batch))
