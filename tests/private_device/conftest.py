import pytest
import torch

import plugin

plugin.install("emulator")


@pytest.fixture(autouse=True)
def clean_slate():
    torch.manual_seed(0)
    plugin.take_used_streams()
    plugin.waits.clear()
