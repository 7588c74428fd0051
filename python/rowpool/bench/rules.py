"""The optimizers in plain PyTorch, to check a step against."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from rowpool import optim

State = Mapping[str, Tensor]


def apply_rule(
    rule: optim.Optimizer, rows: Tensor, gradient: Tensor, state: State, step: int
) -> tuple[Tensor, State]:
    """The new rows and their new state. `step` counts this update too."""
    if isinstance(rule, optim.SGD):
        return rows - rule.lr * gradient, {}
    if isinstance(rule, optim.Adagrad):
        total = state["sum"] + gradient.square()
        return rows - rule.lr * gradient / (total.sqrt() + rule.eps), {"sum": total}
    if isinstance(rule, optim.RowwiseAdagrad):
        return _rowwise_adagrad(rule, rows, gradient, state)
    if isinstance(rule, optim.LARS):
        size, decay = _norm(rows), rule.weight_decay
        trust = torch.where(size > 0, rule.trust * size / (_norm(gradient) + decay * size), 1)
        move = rule.lr * trust.nan_to_num(posinf=0) * (gradient + decay * rows)
        move += rule.momentum * state["momentum_buffer"]
        return rows - move, {"momentum_buffer": move}
    return _adam_or_lamb(rule, rows, gradient, state, step)


def _rowwise_adagrad(
    rule: optim.RowwiseAdagrad, rows: Tensor, gradient: Tensor, state: State
) -> tuple[Tensor, State]:
    if rule.decoupled_decay:
        rows = rows * (1 - rule.lr * rule.weight_decay)
    else:
        gradient = gradient + rule.weight_decay * rows
    total = state["sum"] + gradient.square().mean(1)
    rows = rows - rule.lr * gradient / (total.sqrt() + rule.eps)[:, None]
    if rule.max_norm:
        rows *= (rule.max_norm / _norm(rows)).clamp(max=1)
    return rows, {"sum": total}


def _adam_or_lamb(
    rule: Any, rows: Tensor, gradient: Tensor, state: State, step: int
) -> tuple[Tensor, State]:
    beta1, beta2 = rule.betas
    by_row = isinstance(rule, optim.PartialRowwiseAdam | optim.PartialRowwiseLAMB)
    squares = gradient.square().mean(1) if by_row else gradient.square()
    first = beta1 * state["exp_avg"] + (1 - beta1) * gradient
    second = beta2 * state["exp_avg_sq"] + (1 - beta2) * squares
    root = (second / (1 - beta2**step)).sqrt() + rule.eps
    move = first / (1 - beta1**step) / (root[:, None] if by_row else root)
    move += rule.weight_decay * rows
    if isinstance(rule, optim.LAMB | optim.PartialRowwiseLAMB):
        move *= torch.where(_norm(rows) * _norm(move) > 0, _norm(rows) / _norm(move), 1)
    return rows - rule.lr * move, {"exp_avg": first, "exp_avg_sq": second}


def _norm(rows: Tensor) -> Tensor:
    return rows.square().sum(1, keepdim=True).sqrt()
