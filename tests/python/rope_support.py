"""RoPE and its fusion as float64 formulas on the CPU."""

import torch

DTYPES = [torch.float32, torch.float16, torch.bfloat16, torch.float64]


def exact(tensor):
    return tensor.detach().to("cpu", torch.float64, copy=True)


def plain_radians(rotary_dim, theta=10000.0):
    return theta ** (torch.arange(0, rotary_dim, 2, dtype=torch.float64) / -rotary_dim)


def angles_at(positions, radians, axes=None):
    """[..., pairs]. With `axes`, the positions start with a dimension for them."""
    positions = exact(positions)
    return (
        positions[..., None] if axes is None else positions[list(axes)].movedim(0, -1)
    ) * radians


def turned(heads, cos, sin, *, interleaved=False, offset=0):
    """`heads` is [..., heads, dim], and the cosines and sines broadcast to [..., pairs]."""
    result, pairs = exact(heads), torch.arange(cos.size(-1))
    first = offset + (2 * pairs if interleaved else pairs)
    second = first + (1 if interleaved else len(pairs))
    points = torch.complex(result[..., first], result[..., second])
    points = points * torch.complex(exact(cos), exact(sin)).unsqueeze(-2)
    result[..., first], result[..., second] = points.real, points.imag
    return result


def rotated(heads, positions, radians, *, amplitude=1.0, axes=None, **options):
    angles = angles_at(positions, radians, axes)
    return turned(heads, amplitude * angles.cos(), amplitude * angles.sin(), **options)


def normalized(heads, weight, eps):
    heads = exact(heads)
    if weight is None:
        return heads
    return heads * (heads.square().mean(-1, keepdim=True) + eps).rsqrt() * exact(weight)


def assert_rotated(actual, expected):
    """Rounded once, from arithmetic in float32, or in float64 for that type."""
    floor = 1e-9 if actual.dtype == torch.float64 else 1e-5
    rtol = torch.finfo(actual.dtype).eps / 2 + floor / 10
    torch.testing.assert_close(exact(actual), expected, rtol=rtol, atol=floor)
