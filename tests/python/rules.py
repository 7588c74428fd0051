"""The optimizers of docs/training.md, in plain PyTorch."""

import torch

from rowpool import optim


def norm(rows):
    return rows.norm(dim=1, keepdim=True)


def apply_rule(rule, step, w, g, state):
    """Returns the new rows, and changes `state` in place."""
    decay = getattr(rule, "weight_decay", 0)
    match rule:
        case optim.SGD():
            return w - rule.lr * g
        case optim.Adagrad():
            return w - rule.lr * g / (state["sum"].add_(g * g).sqrt() + rule.eps)
        case optim.RowwiseAdagrad():
            g, w = (g, w - rule.lr * decay * w) if rule.decoupled_decay else (g + decay * w, w)
            w = w - rule.lr * g / (state["sum"].add_((g * g).mean(1)).sqrt() + rule.eps)[:, None]
            return w if rule.max_norm is None else w * (rule.max_norm / norm(w)).clamp(max=1)
        case optim.LARS():
            trust = torch.where(norm(w) > 0, rule.trust * norm(w) / (norm(g) + decay * norm(w)), 1)
            change = rule.lr * trust * (g + decay * w)
            return w - state["momentum_buffer"].mul_(rule.momentum).add_(change)
    first, second = rule.betas
    by_row = isinstance(rule, optim.PartialRowwiseAdam | optim.PartialRowwiseLAMB)
    m = state["exp_avg"].lerp_(g, 1 - first) / (1 - first**step)
    v = state["exp_avg_sq"].lerp_((g * g).mean(1) if by_row else g * g, 1 - second)
    v = (v[:, None] if by_row else v) / (1 - second**step)
    u = m / (v.sqrt() + rule.eps) + decay * w
    if isinstance(rule, optim.LAMB | optim.PartialRowwiseLAMB):
        u = u * torch.where(norm(w) * norm(u) > 0, norm(w) / norm(u), 1)
    return w - rule.lr * u
