"""`rowpool.load_profile` on a device."""

import pytest
import torch

import rowpool

PROFILE = """rowpool-profile 1
backend emulator
device emulator, 64 lanes
gather.small.in_flight 8
end
"""


def test_a_device_takes_its_own_profile_only(tmp_path):
    path = tmp_path / "card.txt"
    path.write_text(PROFILE)
    table, ids = torch.randn(100, 8), torch.randint(100, (50,))
    rowpool.load_profile(path, "emulator:1")
    try:
        rows = rowpool.embedding(ids.to("emulator:1"), table.to("emulator:1"))
    finally:
        rowpool.load_profile(None, "emulator:1")
    assert torch.equal(rows.cpu(), table[ids])
    with pytest.raises(ValueError, match="'emulator, 64 lanes', not 'emulator, 32 lanes'"):
        rowpool.load_profile(path, "emulator:0")
