"""Random inference modules and batches for FBGEMM's interface, and a float64 reference."""

import itertools
import random
from dataclasses import dataclass

import torch

from rowpool.compat import fbgemm

KINDS = ["FP32", "FP16", "FP8", "INT8", "INT4", "INT2"]
FLOATS = {"FP32": torch.float32, "FP16": torch.float16, "BF16": torch.bfloat16}


def random_weights(kind, rows, dim):
    """One table's entry of `weight_lists`."""
    if kind in FLOATS:
        return torch.randn(rows, dim).to(FLOATS[kind]).view(torch.uint8), None
    codes = torch.randint(256, (rows, dim * int(kind[-1]) // 8), dtype=torch.uint8)
    if kind == "FP8":
        return codes, None
    scale_and_bias = torch.randn(rows, 2) / torch.tensor([2 ** int(kind[-1]), 1])
    return codes, scale_and_bias.half().view(torch.uint8)


def decode(kind, weights, exponent_bits=4, exponent_bias=7):
    codes, scale_and_bias = weights
    if kind in FLOATS:
        return codes.view(FLOATS[kind]).double()
    if kind == "FP8":
        steps = 2 ** (7 - exponent_bits)
        exponent, fraction = (codes % 128 // steps).double(), (codes % steps).double() / steps
        size = 2 ** (exponent.clamp(min=1) - exponent_bias) * (fraction + (exponent > 0))
        return torch.where(codes < 128, size, -size)
    bits = int(kind[-1])
    numbers = (codes[:, :, None].long() >> torch.arange(0, 8, bits)).flatten(1) % 2**bits
    scale, bias = scale_and_bias.view(torch.float16).double().split(1, dim=1)
    return numbers * scale + bias


@dataclass
class Case:
    """A module's arguments, with names in place of any library's enums."""

    tables: list[tuple[int, int, str]]  # Rows, dim and kind.
    features: list[int]
    pooling: str = "SUM"
    output: str = "FP32"
    bounds: str = "WARNING"
    remappings: list[torch.Tensor | None] | None = None
    fp8: tuple[int, int] = (4, 7)

    def __post_init__(self):
        self.weights = [random_weights(kind, rows, dim) for rows, dim, kind in self.tables]

    def build(self, device, library=fbgemm, enums=None, **options):
        enums = enums or library
        location = enums.EmbeddingLocation["HOST" if device == "cpu" else "DEVICE"]
        specs = [
            ("t", rows, dim, enums.SparseType[kind], location) for rows, dim, kind in self.tables
        ]
        arguments = {
            "feature_table_map": self.features,
            "index_remapping": self.remappings,
            "pooling_mode": enums.PoolingMode[self.pooling],
            "bounds_check_mode": enums.BoundsCheckMode[self.bounds],
            "weight_lists": self.weights,
            "output_dtype": enums.SparseType[self.output],
            "fp8_exponent_bits": self.fp8[0],
            "fp8_exponent_bias": self.fp8[1],
        }
        module = library.IntNBitTableBatchedEmbeddingBagsCodegen
        return module(specs, device=device, **{**arguments, **options})

    def remapping(self, table):
        given = self.remappings[table] if self.remappings else None
        return list(range(self.tables[table][0])) if given is None else given.tolist()

    def draw_batch(self, batch_size=5, *, pruned=True, bad_ids=False, bad_offsets=False):
        """Bad offsets never fall, since on a GPU that has no defined result."""
        bags = []
        for table in self.features:
            count = len(self.remapping(table))
            choices = [*range(count), *[-1] * pruned, *[-2, count, 2**31 - 1] * bad_ids]
            lengths = random.choices([0, 1, 2, 5, 40], k=batch_size)
            bags += [random.choices(choices, k=length) for length in lengths]
        ids = [*itertools.chain(*bags)]
        offsets = [0, *itertools.accumulate(map(len, bags))]
        if bad_offsets:
            offsets[0] = random.choice([-3, 0, offsets[1]])
            offsets[-1] = random.choice([offsets[-2], len(ids) + 1, 2**31 - 1])
        dtype = random.choice([torch.int32, torch.int64])
        weights = torch.randn(len(ids)) if random.random() < 0.5 else None
        return torch.tensor(ids, dtype=dtype), torch.tensor(offsets, dtype=dtype), weights

    def expect(self, ids, offsets, weights=None):
        """The output after FBGEMM's repairs, and the same from the terms' magnitudes."""
        values = [
            decode(kind, table, *self.fp8)
            for (_, _, kind), table in zip(self.tables, self.weights, strict=True)
        ]
        ends = [*offsets[:-1].clamp(0, len(ids)).tolist(), len(ids)]
        batch_size, pooled = (len(ends) - 1) // len(self.features), self.pooling != "NONE"
        bags = [] if pooled else [values[0].new_zeros(ends[0], values[0].shape[1])]
        for bag, (start, end) in enumerate(itertools.pairwise(ends)):
            table = self.features[bag // batch_size]
            rows = _look_up(values[table], self.remapping(table), ids[start:end].tolist())
            if pooled and weights is not None:
                rows = rows * weights[start:end, None]
            bags.append(rows / max(end - start, 1) if self.pooling == "MEAN" else rows)
        if not pooled:
            return torch.cat(bags), torch.cat(bags).abs()

        def pool(bags):
            samples = (bags[sample::batch_size] for sample in range(batch_size))
            return torch.stack([torch.cat([rows.sum(0) for rows in one]) for one in samples])

        return pool(bags), pool([rows.abs() for rows in bags])


def _look_up(values, remapping, ids):
    rows = [-1 if one == -1 else remapping[one if 0 <= one < len(remapping) else 0] for one in ids]
    return torch.cat([values, values.new_zeros(1, values.shape[1])])[rows]


def draw_case(seed, *, shared_tables=True, **fixed):
    random.seed(seed)
    torch.manual_seed(seed)
    pooling = fixed.pop("pooling", random.choice(["SUM", "MEAN", "NONE"]))
    tables, dim = [], None
    for _ in range(random.randint(1, 4)):
        if dim is None or pooling != "NONE":
            dim = 4 * random.choice([1, 2, 4, 8, 32, random.randint(1, 80)])
        tables.append((random.randint(1, 30), dim, random.choice(KINDS)))
    features = list(range(len(tables)))
    if shared_tables:
        features += random.choices(features, k=random.randint(0, 2))
        random.shuffle(features)
    remappings = [
        torch.randint(-1, rows, (random.randint(1, 50),), dtype=torch.int32)
        if random.random() < 0.7
        else None
        for rows, _, _ in tables
    ]
    drawn = {
        "output": random.choice(list(FLOATS)),
        "remappings": random.choice([None, remappings]),
        "fp8": random.choice([(4, 7), (5, 25), (3, 4)]),
    }
    return Case(tables, features, pooling, **{**drawn, **fixed})


def assert_within_rounding(actual, expected, magnitudes, units=1):
    """`units` in the last place of the output, and float32's error in the sum."""
    assert actual.shape == expected.shape
    room = units * torch.finfo(actual.dtype).eps * expected.abs() + 1e-5 * (magnitudes + 1)
    error = (actual.cpu().double() - expected).abs()
    assert (error <= room).all(), (error - room).max()


def on(device, batch):
    return [None if part is None else part.to(device, copy=True) for part in batch]
