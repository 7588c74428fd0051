import contextlib
import os

import hypothesis
import pytest
import torch

import rowpool

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")

# Spares Inductor half a minute of trial compiles, in this process and in its children.
os.environ["TORCHINDUCTOR_VEC_ISA_OK"] = "1"

# An earlier test's graph may lie in a dead cycle, and destroying it would fail a capture.
torch.compiler.config.force_cudagraph_gc = True

HAS_GPU = torch.cuda.is_available()


@pytest.fixture(params=["cpu", "cuda"] if HAS_GPU else ["cpu"])
def device(request):
    return request.param


@pytest.fixture
def cuda():
    if not HAS_GPU:
        pytest.skip("needs a GPU")
    return "cuda"


@pytest.fixture
def process_group():
    from torch.testing._internal.distributed import fake_pg  # noqa: F401 - It registers "fake".

    torch.distributed.init_process_group("fake", rank=0, world_size=1)
    yield
    torch.distributed.destroy_process_group()


@pytest.fixture(scope="session", autouse=True)
def fresh_compiler_cache(tmp_path_factory):
    # Inductor's cache does not see a change to an operator, and would serve a stale backward.
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path_factory.mktemp("inductor")))
        yield


@pytest.fixture(autouse=True)
def clean_slate(request):
    torch.manual_seed(0)
    yield
    if request.node.get_closest_marker("compile"):
        torch.compiler.reset()
    with contextlib.suppress(IndexError, ValueError):
        rowpool.check()  # One test's faults must not reach the next.
