"""Records what stock TorchRec asks of FBGEMM on two CPU ranks, and asks it of Rowpool on a device.

That shows the device's results where FBGEMM's own operators for it cannot be had.
"""

import contextlib
import copy
import functools
import pickle
from unittest import mock

import pytest

pytest.importorskip("torchrec")

import torch
import torchrec
from torchrec.distributed import batched_embedding_kernel

import torchrec_support as support
from rowpool.compat.fbgemm import ComputeDevice, EmbeddingLocation
from rowpool.torchrec import _tables
from torchrec_ranks import on_both_ranks
from torchrec_support import assert_close, batches, build

pytestmark = pytest.mark.torchrec

SPLIT, DENSE = "SplitTableBatchedEmbeddingBagsCodegen", "DenseTableBatchedEmbeddingBagsCodegen"
ADAGRAD = (torch.optim.Adagrad, {"lr": 0.1, "eps": 1e-3})
# How to build each model, and its batches.
CASES = {
    "table_wise": (functools.partial(build, False, "table_wise"), {}),
    "column_wise": (functools.partial(build, False, "column_wise", ADAGRAD), {}),
    "row_wise": (functools.partial(build, False, "row_wise", weighted=True), {"weighted": True}),
    "data_parallel": (functools.partial(build, False, "data_parallel"), {}),
    "mean": (functools.partial(build, False, "table_wise", pooling=torchrec.PoolingType.MEAN), {}),
    "variable": (functools.partial(build, False, "table_wise"), {"variable": True}),
    "sequences": (functools.partial(support.build_sequences, False, "row_wise"), {}),
}


def views_of(table):
    states = table.get_optimizer_state() if hasattr(table, "get_optimizer_state") else []
    return [table.split_embedding_weights(), states]


def recording(name, records):
    class Recording(getattr(batched_embedding_kernel, name)):
        def __init__(self, *arguments, **keywords):
            self.record = {
                "class": name,
                "built": copy.deepcopy((arguments, keywords)),
                "calls": [],
            }
            super().__init__(*arguments, **keywords)
            records.append((self, self.record))
            if name == DENSE:  # It runs before the ranks' gradients are averaged.
                self.weights.register_hook(
                    lambda gradient: self.record["calls"][-1].update(rows_gradient=gradient.clone())
                )

        def forward(self, **inputs):
            call = {"views": copy.deepcopy(views_of(self))}
            call["inputs"] = {
                key: value.detach().clone() if torch.is_tensor(value) else value
                for key, value in inputs.items()
            }
            output = super().forward(**inputs)
            call["output"] = output.detach().clone()
            output.register_hook(lambda gradient: call.update(gradient=gradient.clone()))
            self.record["calls"].append(call)
            return output

    return mock.patch.object(batched_embedding_kernel, name, Recording)


def record_a_run(case):
    (make, options), records = CASES[case], []
    with contextlib.ExitStack() as stack:
        for name in (SPLIT, DENSE):
            stack.enter_context(recording(name, records))
        model = make()
    support.train(model, batches(**options))
    return pickle.dumps([record | {"last_views": views_of(table)} for table, record in records])


@functools.cache
def records_of(case):
    return [record for rank in on_both_ranks(record_a_run, case) for record in pickle.loads(rank)]


def built_on(device, record, location):
    """With what TorchRec changes on a GPU."""
    arguments, keywords = copy.deepcopy(record["built"])
    if device != "cpu" and record["class"] == DENSE:
        keywords["use_cpu"] = False
    elif device != "cpu":
        shapes = [spec[:2] for spec in keywords["embedding_specs"]]
        specs = [(*shape, location, ComputeDevice.CUDA) for shape in shapes]
        keywords.update(embedding_specs=specs, device=torch.device(device))
    return getattr(_tables, record["class"])(*arguments, **keywords)


def replay(record, device, location=EmbeddingLocation.DEVICE):
    table, is_dense = built_on(device, record, location), record["class"] == DENSE
    views, calls = views_of(table), record["calls"]  # TorchRec takes the views once.
    assert len(calls) == support.STEPS
    later_views = [*(call["views"] for call in calls[1:]), record["last_views"]]
    for call, expected in zip(calls, later_views, strict=True):
        if is_dense or call is calls[0]:  # An optimizer outside changes the dense module's rows.
            for view, rows in zip(views[0], call["views"][0], strict=True):
                view.copy_(rows)
        inputs = call["inputs"].items()
        output = table(
            **{key: one.to(device) if torch.is_tensor(one) else one for key, one in inputs}
        )
        assert output.device.type == device
        assert_close(output.cpu(), call["output"])
        output.backward(call["gradient"].to(device))
        if is_dense:
            assert_close(table.weights.grad.cpu(), call["rows_gradient"])
            table.weights.grad = None
        else:
            table.flush()
            assert_close(support.local_copy(views), expected)


@pytest.mark.parametrize("case", CASES)
def test_torchrecs_calls_give_the_recorded_results(case, device):
    assert records_of(case)
    for record in records_of(case):
        replay(record, device)


@pytest.mark.parametrize("location", [EmbeddingLocation.MANAGED, EmbeddingLocation.MANAGED_CACHING])
@pytest.mark.parametrize("case", [case for case in CASES if case != "data_parallel"])
def test_the_same_with_tables_in_host_memory(case, location, cuda):
    for record in records_of(case):
        replay(record, cuda, location)
