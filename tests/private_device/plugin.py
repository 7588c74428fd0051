"""The Python half of the device, which is to PyTorch what torch.musa and torch.mlu are."""

import contextlib
import ctypes
import importlib.util
import os
import sys
from pathlib import Path

import torch

BUILD = Path(os.environ["ROWPOOL_TEST_BUILD"])
PACKAGE = Path(__file__).parents[2] / "python/rowpool"
DEVICES, STREAMS = 3, 4

_library = ctypes.CDLL(BUILD / "lib/libprivate_device.so")
_library.take_launches.restype = ctypes.c_int64

waits = []  # Each (who, for what), where the host is None.
capturing = False


class Stream(torch.Stream):
    def synchronize(self):
        waits.append((None, self))

    def wait_stream(self, other):
        waits.append((self, other))


def stream_of(device, number):
    kind = int(torch._C._autograd.DeviceType.PrivateUse1)
    return Stream(stream_id=number, device_index=torch.device(device).index, device_type=kind)


@contextlib.contextmanager
def on_stream(stream):
    before = current_stream(stream.device)
    torch.accelerator.set_stream(stream)
    torch.accelerator.set_device_index(0)  # A call must follow its tensors, not this.
    try:
        yield
    finally:
        torch.accelerator.set_stream(before)
        torch.accelerator.set_device_index(0)


def take_used_streams():
    """Each (device, stream) that a kernel was sent to since the last call."""
    every = [(device, stream) for device in range(DEVICES) for stream in range(STREAMS)]
    return {place for place in every if _library.take_launches(*place)}


def current_stream(device):
    return stream_of(device, torch.accelerator.current_stream(device).stream_id)


def synchronize(device):
    waits.append((None, device))


def current_device():
    return torch.accelerator.current_device_index()


def device_count():
    return DEVICES


def is_available():
    return True


def is_initialized():
    return True


def is_current_stream_capturing():
    return capturing


def manual_seed_all(_seed):
    """Random numbers come from the CPU's generator."""


def _is_in_bad_fork():
    return False


def install(name):
    """Gives the device to PyTorch, and imports Rowpool with the emulator's binding."""
    torch.utils.rename_privateuse1_backend(name)
    torch._register_device_module(name, sys.modules[__name__])

    # An editable install would supply its own modules and binding.
    sys.meta_path[:] = [one for one in sys.meta_path if "_editable_" not in one.__module__]
    folders = [str(PACKAGE), str(BUILD)]
    spec = importlib.util.spec_from_file_location(
        "rowpool", PACKAGE / "__init__.py", submodule_search_locations=folders
    )
    sys.modules["rowpool"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["rowpool"])
