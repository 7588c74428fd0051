"""rowpool.rotary: the scaling rules, tables, and frequencies in a model's life."""

import copy
import io
import math
import pickle

import pytest
import torch
from torch._subclasses import FakeTensorMode

import rowpool
from rope_support import angles_at, assert_rotated, plain_radians
from rowpool import rotary
from support import assert_same

PLAIN = plain_radians(16)
SHORT, LONG = [1 + pair / 8 for pair in range(8)], [2.0 + pair for pair in range(8)]


def blended(kept, factor):
    return PLAIN * torch.lerp(
        torch.tensor(1 / factor).double(), torch.ones(8).double(), kept.clamp(0, 1)
    )


def yarn(first, last):
    return blended((last - torch.arange(8).double()) / (last - first), 4)


def pair_that_turns(times):
    return 8 * math.log(2048 / times / math.tau, 10000)


@pytest.mark.parametrize(
    ("scaling", "length", "radians", "amplitude"),
    [
        (None, 9, PLAIN, 1),
        (rotary.Linear(4), 9, PLAIN / 4, 1),
        (rotary.Ntk(4), None, plain_radians(16, 1e4 * 4 ** (8 / 7)), 1),
        (rotary.DynamicNtk(4, 64), None, PLAIN, 1),
        (rotary.DynamicNtk(4, 64), 128, plain_radians(16, 1e4 * 5 ** (8 / 7)), 1),
        (rotary.Yarn(4, 2048), None, yarn(2, 6), 1 + math.log(4) / 10),
        (
            rotary.Yarn(4, 2048, 16, 2, truncate=False, attention_factor=0.5),
            None,
            yarn(pair_that_turns(16), pair_that_turns(2)),
            0.5,
        ),
        (rotary.Llama3(8, 512), None, blended((512 * PLAIN / math.tau - 1) / 3, 8), 1),
        (rotary.Llama3(8, 512, 2, 30), None, blended((512 * PLAIN / math.tau - 2) / 28, 8), 1),
        (rotary.LongRope(8, 64, SHORT, LONG), 64, PLAIN / torch.tensor(SHORT), 1.5**0.5),
        (rotary.LongRope(8, 64, SHORT, LONG, 2), 65, PLAIN / torch.tensor(LONG), 2),
    ],
)
def test_each_rule_reaches_the_builder(device, scaling, length, radians, amplitude):
    built = rotary.frequencies(16, scaling=scaling, length=length, device=device)
    assert (built.turns.dtype, built.turns.device.type) == (torch.int64, device)
    torch.testing.assert_close(
        built.turns.cpu().double() * math.tau / 2.0**64, radians, rtol=1e-12, atol=0
    )
    assert built.amplitude == pytest.approx(amplitude, rel=1e-12)
    assert hash(scaling) == hash(copy.deepcopy(scaling))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16])
def test_a_table_from_any_radians(device, dtype):
    radians = torch.tensor([1, -1, 0, math.pi, -math.pi, 4, -4, 100, 1e-7], dtype=torch.float64)
    frequencies = rotary.Frequencies.from_radians(radians, 1.5).to(device)
    table = frequencies.table(300, dtype)
    assert (table.dtype, table.device.type) == (dtype, device)
    angles = angles_at(torch.arange(300), radians)
    assert_rotated(table, 1.5 * torch.cat([angles.cos(), angles.sin()], dim=1))
    assert frequencies.table(0, dtype).shape == (0, 18)


def test_section_axes():
    assert rotary.section_axes([2, 1, 3]) == (0, 0, 1, 2, 2, 2)
    assert rotary.section_axes([5, 2, 1], interleaved=True) == (0, 1, 2, 0, 1, 0, 0, 0)


def test_a_model_s_casts_leave_a_buffer_of_turns_alone(device):
    built, module = rotary.frequencies(16), torch.nn.Module()
    module.register_buffer("turns", built.turns)
    assert_same(module.half().to(device, torch.bfloat16).double().turns, built.turns)


def test_pickles_name_the_public_module_and_load_safely():
    rule = rotary.LongRope(8, 64, SHORT, LONG)
    saved = [rotary.frequencies(16, scaling=rule), rotary.HeadNorm(None, None), rule]
    assert b"rowpool.rotary._" not in pickle.dumps(saved)
    file = io.BytesIO()
    torch.save(saved, file)
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    assert type(loaded[0]) is rotary.Frequencies
    assert_same(loaded[0], saved[0])
    assert loaded[1:] == saved[1:]


@pytest.mark.parametrize("mode", [lambda: torch.device("meta"), FakeTensorMode])
@pytest.mark.parametrize("grad_mode", [torch.enable_grad, torch.inference_mode])
def test_frequencies_are_built_without_memory(mode, grad_mode):
    with mode(), grad_mode():
        built = rotary.frequencies(16, scaling=rotary.Yarn(4, 2048, attention_factor=2))
        q = torch.empty(3, 2, 16)
        for cos_sin in (built, built.table(5), rotary.Frequencies.from_radians(torch.ones(8))):
            result, _ = rowpool.rope(q, None, None, cos_sin)
            assert (type(result), result.shape, result.device) == (type(q), q.shape, q.device)
    assert (built.amplitude, built.table(5).shape) == (2, (5, 16))


def test_a_device_that_is_given_wins_over_the_default_one():
    with torch.device("meta"):
        table = rotary.frequencies(16, device="cpu").table(5)
    assert_same(table, rotary.frequencies(16).table(5))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: rotary.frequencies(7), ValueError, "rotary_dim is 7"),
        (lambda: rotary.frequencies(-2), ValueError, "rotary_dim is -2"),
        (lambda: rotary.frequencies(2**40), ValueError, "rotary_dim is 1099511627776"),
        (lambda: rotary.frequencies(8.0), TypeError, "rotary_dim is 8.0"),
        (lambda: rotary.frequencies(8, 0), ValueError, "theta is 0"),
        (lambda: rotary.frequencies(8, scaling="yarn"), TypeError, "scaling is 'yarn'"),
        (
            lambda: rotary.frequencies(8, scaling=rotary.DynamicNtk(2, 8), length=-1),
            ValueError,
            "length is -1",
        ),
        (
            lambda: rotary.frequencies(8, scaling=rotary.LongRope(2, 8, SHORT[:4], LONG)),
            ValueError,
            "have 4 and 8 entries",
        ),
        (lambda: rotary.Scaling(2), TypeError, "no rule itself"),
        (lambda: rotary.Linear(math.nan), ValueError, "factor is nan"),
        (lambda: rotary.Yarn(2, 8.5), TypeError, "original_length is 8.5"),
        (lambda: rotary.Yarn(2, 8, beta_fast=0), ValueError, "beta_fast is 0"),
        (lambda: rotary.Yarn(2, 8, attention_factor=0), ValueError, "attention_factor is 0"),
        (lambda: rotary.Llama3(2, 8, 5), ValueError, "high_freq_factor is 4.0"),
        (lambda: rotary.LongRope(2, 8, [1], [0]), ValueError, "long_factor is 0"),
        (lambda: rotary.frequencies(8).table(-1), ValueError, "rows is -1"),
        (
            lambda: rotary.frequencies(8).table(torch.tensor([3])),
            TypeError,
            "rows is of type",
        ),
        (lambda: rotary.frequencies(8).table(4, torch.int32), TypeError, "dtype is torch.int32"),
        (lambda: rotary.frequencies(8).to(torch.half), TypeError, "device is torch.float16"),
        (lambda: rotary.Frequencies.from_radians(PLAIN[None]), ValueError, r"shape \[1, 8\]"),
        (lambda: rotary.Frequencies.from_radians(PLAIN / 0), ValueError, "radians holds inf"),
        (lambda: rotary.Frequencies.from_radians(PLAIN, 0), ValueError, "amplitude is 0"),
        (
            lambda: rotary.Frequencies.from_radians(torch.nn.Parameter(PLAIN)),
            ValueError,
            "radians requires grad",
        ),
        (lambda: rotary.section_axes([2, -1]), ValueError, r"sections is \[2, -1\]"),
    ],
)
def test_bad_arguments_are_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()
