"""FBGEMM's optimizer arguments, as one of Rowpool's optimizers."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from rowpool import optim
from rowpool.compat.fbgemm._enums import EmbOptimType, SparseType, WeightDecayMode, member_of
from rowpool.compat.fbgemm._options import refuse

_DECAY_MODES = (WeightDecayMode.NONE, WeightDecayMode.L2, WeightDecayMode.DECOUPLE)
_LIKE_ADAM: dict[EmbOptimType, Any] = {
    EmbOptimType.ADAM: optim.Adam,
    EmbOptimType.PARTIAL_ROWWISE_ADAM: optim.PartialRowwiseAdam,
    EmbOptimType.LAMB: optim.LAMB,
    EmbOptimType.PARTIAL_ROWWISE_LAMB: optim.PartialRowwiseLAMB,
}
_KINDS = (
    EmbOptimType.EXACT_SGD,
    EmbOptimType.EXACT_ADAGRAD,
    EmbOptimType.EXACT_ROWWISE_ADAGRAD,
    *_LIKE_ADAM,
    EmbOptimType.LARS_SGD,
    EmbOptimType.NONE,
)


class OptimizerArgs(NamedTuple):
    learning_rate: float
    stochastic_rounding: bool
    gradient_clipping: bool
    max_gradient: float
    max_norm: float
    eps: float
    beta1: float
    beta2: float
    weight_decay: float
    weight_decay_mode: WeightDecayMode
    eta: float
    momentum: float


def read_kind(given: EmbOptimType) -> EmbOptimType:
    kind = member_of(EmbOptimType, given, "optimizer")
    if kind not in _KINDS:
        refuse("optimizer", kind, f"it is one of {', '.join(one.name for one in _KINDS)}")
    return kind


def read_decay_mode(given: WeightDecayMode) -> WeightDecayMode:
    mode = member_of(WeightDecayMode, given, "weight_decay_mode")
    if mode not in _DECAY_MODES:
        refuse("weight_decay_mode", mode, "it is NONE, L2 or DECOUPLE")
    return mode


def check_extras(state_dtypes: Mapping[str, SparseType] | None, extra_config: Any) -> None:
    for state, kind in (state_dtypes or {}).items():
        name = f"optimizer_state_dtypes[{state!r}]"
        if member_of(SparseType, kind, name) != SparseType.FP32:
            refuse(name, kind, "the state is FP32")
    for field, value in ({} if extra_config is None else vars(extra_config)).items():
        if value:
            refuse(f"extra_optimizer_config.{field}", value, "the optimizers have no such variant")


def make_rule(kind: EmbOptimType, args: OptimizerArgs) -> optim.Optimizer | None:
    """As in FBGEMM, an optimizer passes over the arguments that it has no use for."""
    lr, eps, decay = args.learning_rate, args.eps, args.weight_decay
    if kind in _LIKE_ADAM:
        betas = (args.beta1, args.beta2)
        rule: optim.Optimizer = _LIKE_ADAM[kind](lr, betas=betas, eps=eps, weight_decay=decay)
        return rule
    if kind == EmbOptimType.EXACT_ROWWISE_ADAGRAD:
        return optim.RowwiseAdagrad(
            lr,
            eps,
            weight_decay=0 if args.weight_decay_mode == WeightDecayMode.NONE else decay,
            decoupled_decay=args.weight_decay_mode == WeightDecayMode.DECOUPLE,
            max_norm=args.max_norm or None,
        )
    if kind == EmbOptimType.EXACT_ADAGRAD:
        return optim.Adagrad(lr, eps)
    if kind == EmbOptimType.LARS_SGD:
        return optim.LARS(lr, momentum=args.momentum, trust=args.eta, weight_decay=decay)
    return optim.SGD(lr) if kind == EmbOptimType.EXACT_SGD else None
