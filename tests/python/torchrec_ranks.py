"""Two processes in a gloo group on loopback, which many tests share."""

import atexit
import datetime
import multiprocessing.forkserver
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor, wait
from unittest import mock

import torch
import torch.distributed as dist

WORLD_SIZE = 2
ENVIRONMENT = {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo", "LOCAL_WORLD_SIZE": "2"}
_ranks = []


def _join(folder, rank):
    torch.set_num_threads(1)
    dist.init_process_group(
        "gloo",
        init_method=f"file://{folder}/store",
        rank=rank,
        world_size=WORLD_SIZE,
        timeout=datetime.timedelta(seconds=90),
    )


def _start():
    folder = tempfile.TemporaryDirectory()
    atexit.register(folder.cleanup)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["rowpool.torchrec"])  # One slow import serves every rank.
    with mock.patch.dict(os.environ, ENVIRONMENT):
        multiprocessing.forkserver.ensure_running()
    return [ProcessPoolExecutor(1, context, _join, (folder.name, one)) for one in range(WORLD_SIZE)]


def on_both_ranks(function, *arguments, **keywords):
    """Returns each rank's result. After a failure the group may be out of step, and is renewed."""
    if not _ranks:
        _ranks.extend(_start())
    calls = [rank.submit(function, *arguments, **keywords) for rank in _ranks]
    for call in wait(calls, return_when="FIRST_EXCEPTION").done:
        if call.exception():
            while _ranks:
                _ranks.pop().shutdown(wait=False)
            call.result()
    return [call.result() for call in calls]
