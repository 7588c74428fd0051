"""Replays a whole training step as one CUDA graph."""

import warnings
from collections.abc import Callable

import torch
from movielens import Batch

Step = Callable[[Batch], None]


def capture(step: Step, warm_up: list[Batch], max_ids: int) -> Step:
    """Trains once on each `warm_up` batch, and returns a `step` that replays a graph.

    Capturing trains nothing, so the model sees the same steps as it would without a graph.
    """
    ids, offsets, clicks = warm_up[0]
    buffers = Batch(ids.new_zeros(max_ids), offsets.clone(), clicks.clone())
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()

    def fill(batch: Batch) -> None:
        buffers.ids[: len(batch.ids)].copy_(batch.ids)  # Ids past the last offset are ignored.
        buffers.offsets.copy_(batch.offsets)
        buffers.clicks.copy_(batch.clicks)

    def replay(batch: Batch) -> None:
        fill(batch)
        graph.replay()

    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*capturable=True")  # An optimizer's, about warm-up.
        for batch in warm_up:
            fill(batch)
            step(buffers)
    with torch.cuda.graph(graph, stream=stream):
        step(buffers)
    return replay
