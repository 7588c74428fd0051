"""`rowpool.load_profile`."""

import pytest
import torch

import rowpool
from rowpool import _ops

REFUSAL = (ValueError, RuntimeError)  # It depends on the version of PyTorch.


def test_a_cpu_takes_no_profile(tmp_path):
    with pytest.raises(REFUSAL, match="the cpu back end has no settings"):
        rowpool.load_profile(tmp_path / "card.txt", "cpu")


def test_a_path_is_not_cut_at_a_zero_byte():
    with pytest.raises(ValueError, match="zero byte"):
        rowpool.load_profile("card\0.txt", "cpu")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_takes_its_own_profile_only(tmp_path):
    path = tmp_path / "card.txt"
    head = f"rowpool-profile 1\nbackend {_ops.backend_info(True)[0]}\ndevice "
    table = torch.randn(100, 8, device="cuda:0")
    ids = torch.randint(100, (50,), device="cuda:0")
    path.write_text(f"{head}{_ops.device_name(True, 0)}\ngather.small.in_flight 8\nend\n")
    rowpool.load_profile(path, "cuda:0")
    try:
        assert torch.equal(rowpool.embedding(ids, table), table[ids])
    finally:
        rowpool.load_profile(None, "cuda:0")
    path.write_text(f"{head}Abacus\nend\n")
    with pytest.raises(REFUSAL, match="it is for the device 'Abacus'"):
        rowpool.load_profile(path, "cuda:0")
