"""Random quantized tables, and PyTorch's own quantized operators as the peer."""

import torch

from rowpool.nn import QuantizedTables
from support import SHAPES

INTEGER_FORMATS = [f"int{bits}{place}" for bits in (8, 4, 2) for place in ("", "_back")]
FORMATS = ["float32", "float16", "bfloat16", "float8", "float8_e5b15", *INTEGER_FORMATS]
MIXED = ["int4", "float8", "int8_back"]  # One for each of SHAPES.
_PEER_NAMES = {8: "byte", 4: "4bit", 2: "2bit"}


def prepack(values, bits):
    return getattr(torch.ops.quantized, f"embedding_bag_{_PEER_NAMES[bits]}_prepack")(values)


def unpack(packed, bits):
    return getattr(torch.ops.quantized, f"embedding_bag_{_PEER_NAMES[bits]}_unpack")(packed)


def peer_sums(packed, bits, ids, offsets, weights=None, remapping=None):
    """`offsets` includes the last one."""
    operator = getattr(torch.ops.quantized, f"embedding_bag_{_PEER_NAMES[bits]}_rowwise_offsets")
    return operator(packed, ids, offsets, False, 0, remapping is not None, weights, remapping, True)


def make_values(shapes=SHAPES):
    return [torch.randn(shape) for shape in shapes]


def make_quantized(device, shapes=SHAPES, formats=MIXED, **options):
    return QuantizedTables.from_tensors(make_values(shapes), formats, device=device, **options)


def make_remapping(size, rows):
    return torch.randint(-1, rows, (size,), dtype=torch.int32)
