import json

import pytest
import torch

from rowpool.__main__ import main
from rowpool.bench import family, quantized, tables, timing, variants


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr(timing, "ROUNDS", 3)
    # Collecting garbage outlasts a shrunk workload.
    for module in (family, quantized, tables, variants):
        monkeypatch.setattr(module, "release_memory", lambda: None)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # On a busy machine, threads wait for each other in every small call.
    yield
    torch.set_num_threads(threads)


@pytest.fixture(params=["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
def device(request):
    return request.param


@pytest.fixture
def bench(capsys):
    """Runs shrunk workloads, and returns the exit status and the report."""

    def run(*arguments):
        status = main(["bench", "--shrink", "256", *arguments, "--json"])
        return status, json.loads(capsys.readouterr().out)

    return run


@pytest.fixture
def failure(bench):
    """Runs a workload that Rowpool must fail, and returns the reason."""

    def run(workload, phase):
        status, report = bench(workload, "--phase", phase, "--no-peers", "--no-limit")
        result = report["results"][0]
        assert (status, result["status"], result["microseconds"]) == (1, "failed", None)
        return result["note"]

    return run
