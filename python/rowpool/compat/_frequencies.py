"""Frequencies on a device, for the functions that take theta in every call."""

from concurrent.futures import Future
from threading import Thread

import torch
from torch.compiler import is_compiling

from rowpool import rotary
from rowpool._capture import ignore_captures, is_capturing
from rowpool._gpu import is_gpu
from rowpool._numbers import integer

# rotary_dim, theta and the scale; for Llama 3, then the rest of rotary.Llama3's arguments.
Rule = tuple[float, ...]

# Nothing is ever dropped, since a captured graph may still read it.
_kept: dict[tuple[torch.device, Rule], rotary.Frequencies] = {}


def frequencies_on(device: torch.device, rule: Rule) -> rotary.Frequencies:
    if is_compiling():
        from rowpool.compat._traced_frequencies import traced_frequencies  # It loads the compiler.

        return traced_frequencies(device, rule)
    return kept_frequencies(device, rule)


def kept_frequencies(device: torch.device, rule: Rule) -> rotary.Frequencies:
    if (found := _kept.get((device, rule))) is not None:
        return found
    made: Future[rotary.Frequencies] = Future()

    def make(beside_capture: bool) -> None:
        try:
            made.set_result(_make(device, rule, beside_capture))
        except Exception as error:  # noqa: BLE001 - The caller raises it.
            made.set_exception(error)

    # They outlive this call, so a new thread makes them: it has none of the caller's capture,
    # memory pool, inference mode or fake tensors. A pool would refuse once the main thread ends.
    Thread(target=make, args=(is_capturing(),)).start()
    return _kept.setdefault((device, rule), made.result())


def _make(device: torch.device, rule: Rule, beside_capture: bool) -> rotary.Frequencies:
    """It waits for its copy, after which every stream may read them."""
    rotary_dim, theta, scale, *of_llama3 = rule
    scaling: rotary.Linear | rotary.Llama3 = rotary.Linear(scale)
    if of_llama3:
        length, low, high = of_llama3
        scaling = rotary.Llama3(scale, int(length), low_freq_factor=low, high_freq_factor=high)
    if beside_capture and is_gpu(device):
        ignore_captures(device)
    return rotary.frequencies(integer(rotary_dim, "rotary_dim"), theta, scaling, device=device)
