"""Training modules and batches for FBGEMM's interface, and a float64 reference."""

from typing import NamedTuple

import torch

from rowpool import optim
from rowpool.bench.rules import apply_rule
from rowpool.compat import fbgemm

SHAPES = [(40, 8), (5, 4), (200, 36)]
FEATURES = [0, 1, 1, 2]
VARIED = [[2, 1], [0, 3], [4, 0], [1, 5]]  # Batch sizes by feature and rank.
ENUMS = {
    "optimizer": "OptimType",
    "weight_decay_mode": "WeightDecayMode",
    "pooling_mode": "PoolingMode",
    "bounds_check_mode": "BoundsCheckMode",
    "weights_precision": "SparseType",
    "output_dtype": "SparseType",
}
SETTINGS = {
    "learning_rate": 0.05,
    "eps": 1e-3,
    "weight_decay": 0.1,
    "beta1": 0.8,
    "beta2": 0.95,
    "momentum": 0.7,
    "eta": 0.2,
}
_ADAM = {"lr": 0.05, "betas": (0.8, 0.95), "eps": 1e-3, "weight_decay": 0.1}
# What each of FBGEMM's optimizers makes of SETTINGS.
RULES = {
    "EXACT_SGD": optim.SGD(0.05),
    "EXACT_ADAGRAD": optim.Adagrad(0.05, 1e-3),
    "EXACT_ROWWISE_ADAGRAD": optim.RowwiseAdagrad(0.05, 1e-3),
    "ADAM": optim.Adam(**_ADAM),
    "PARTIAL_ROWWISE_ADAM": optim.PartialRowwiseAdam(**_ADAM),
    "LAMB": optim.LAMB(**_ADAM),
    "PARTIAL_ROWWISE_LAMB": optim.PartialRowwiseLAMB(**_ADAM),
    "LARS_SGD": optim.LARS(0.05, momentum=0.7, trust=0.2, weight_decay=0.1),
}


def _with_enums(options, library):
    return {
        name: getattr(library, ENUMS[name])[value] if name in ENUMS else value
        for name, value in options.items()
    }


def make_split(device, shapes=SHAPES, features=FEATURES, *, library=fbgemm, enums=None, **options):
    """With rows from -1 to 1 that depend only on the shapes. Enums are given by name."""
    enums = enums or library
    location, compute = ("HOST", "CPU") if device == "cpu" else ("DEVICE", "CUDA")
    place = enums.EmbeddingLocation[location], enums.ComputeDevice[compute]
    specs = [(*shape, *place) for shape in shapes]
    options = _with_enums({**SETTINGS, **options}, enums)
    return _filled(library.SplitTableBatchedEmbeddingBagsCodegen(specs, features, **options))


def make_dense(device, shapes=SHAPES, features=FEATURES, *, library=fbgemm, **options):
    options = _with_enums({"use_cpu": device == "cpu", **options}, library)
    return _filled(library.DenseTableBatchedEmbeddingBagsCodegen(shapes, features, **options))


def _filled(module):
    generator = torch.Generator().manual_seed(1)
    for weight in module.split_embedding_weights():
        weight.copy_(2 * torch.rand(weight.shape, generator=generator) - 1)
    return module


class Call(NamedTuple):
    """The first arguments of forward."""

    indices: torch.Tensor
    offsets: torch.Tensor
    weights: torch.Tensor | None = None
    feature_requires_grad: torch.Tensor | None = None
    sizes: list[list[int]] | None = None

    def to(self, device):
        """A copy, whose weights are a leaf."""
        copy = Call(
            *(one.detach().to(device, copy=True) if torch.is_tensor(one) else one for one in self)
        )
        if copy.weights is not None:
            copy.weights.requires_grad_()
        return copy


def draw_call(device, shapes=SHAPES, features=FEATURES, *, sizes=None, weighted=False):
    counts = map(sum, sizes or [[6]] * len(features))
    lengths = [torch.randint(5, (count,)) for count in counts]
    pairs = zip(features, lengths, strict=True)
    ids = torch.cat([torch.randint(shapes[table][0], (int(one.sum()),)) for table, one in pairs])
    offsets = torch.cat([torch.tensor([0]), *lengths]).cumsum(0)
    return Call(ids, offsets, torch.randn(len(ids)) if weighted else None, None, sizes).to(device)


def gradient_for(output):
    """The same for any module. float16 holds it."""
    values = torch.arange(output.numel()).mul(1.7).sin().mul(64).round().div(32)
    return values.view(output.shape).to(output)


def step(module, call):
    output = module(*call)
    output.backward(gradient_for(output))
    return output.detach()


def rows_and_state(module):
    states = [one for table in module.split_optimizer_states() for one in table]
    return [one.to("cpu", copy=True) for one in [*module.split_embedding_weights(), *states]]


def assert_close(actual, expected, tolerance=2e-5):
    torch.testing.assert_close(
        actual, expected, rtol=tolerance, atol=tolerance, check_device=False, check_dtype=False
    )


class Reference:
    """Starts from a module's rows, with no state. With no rule it only finds gradients."""

    def __init__(self, module, rule=None, max_gradient=torch.inf):
        self.features, self.pooling = module.feature_table_map, module.pooling_mode.name
        self.rule, self.max_gradient, self.steps = rule, max_gradient, 0
        self.rows = [one.to("cpu", torch.float64) for one in module.split_embedding_weights()]
        self.states = [{} for _ in self.rows]
        for table, state in enumerate(module.get_optimizer_state() if rule else []):
            self.states[table] = {
                name: torch.zeros(one.shape).double() for name, one in state.items()
            }

    def step(self, call):
        """Returns the output. Leaves the gradients in `of_rows` and `of_weights`."""
        call = call.to("cpu")
        leaves = [rows.clone().requires_grad_() for rows in self.rows]
        output, touched = self._forward(leaves, call)
        output.backward(gradient_for(output).clamp(-self.max_gradient, self.max_gradient))
        self.of_rows = [leaf.grad for leaf in leaves]
        self.of_weights = None if call.weights is None else call.weights.grad
        self.steps += 1
        for table, used in enumerate(touched if self.rule else []):
            rows, state = self.rows[table], self.states[table]
            old_state = {name: one[used] for name, one in state.items()}
            summed = self.of_rows[table][used]
            rows[used], new_state = apply_rule(self.rule, rows[used], summed, old_state, self.steps)
            for name, values in new_state.items():
                state[name][used] = values
        return output.detach()

    def rows_and_state(self):
        return [*self.rows, *(one for state in self.states for one in state.values())]

    def _forward(self, rows, call):
        sizes = call.sizes or [[(len(call.offsets) - 1) // len(self.features)]] * len(self.features)
        touched = [torch.zeros(len(one), dtype=torch.bool) for one in rows]
        bags = iter(map(slice, call.offsets[:-1].tolist(), call.offsets[1:].tolist()))
        blocks = {}
        for feature, table in enumerate(self.features):
            for rank, size in enumerate(sizes[feature]):
                results = [rows[table][:0]]
                for bag in (next(bags) for _ in range(size)):
                    ids = call.indices[bag]
                    touched[table][ids[ids >= 0]] = True
                    found = rows[table][ids] * (ids >= 0)[:, None]
                    if self.pooling != "NONE":
                        factors = 1 if call.weights is None else call.weights[bag, None]
                        divisor = max(1, len(ids)) if self.pooling == "MEAN" else 1
                        found = (found * factors).sum(0, keepdim=True) / divisor
                    results.append(found)
                blocks[rank, feature] = torch.cat(results)
        if call.sizes:
            return torch.cat([blocks[key].flatten() for key in sorted(blocks)]), touched
        return torch.cat(list(blocks.values()), dim=int(self.pooling != "NONE")), touched
