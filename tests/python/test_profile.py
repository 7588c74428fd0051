"""`rowpool.load_profile`."""

import pytest

import rowpool

REFUSAL = (ValueError, RuntimeError)  # It depends on the version of PyTorch.


def test_a_cpu_takes_no_profile(tmp_path):
    with pytest.raises(REFUSAL, match="the cpu back end has no settings"):
        rowpool.load_profile(tmp_path / "card.txt", "cpu")


def test_a_path_is_not_cut_at_a_zero_byte():
    with pytest.raises(ValueError, match="zero byte"):
        rowpool.load_profile("card\0.txt", "cpu")
