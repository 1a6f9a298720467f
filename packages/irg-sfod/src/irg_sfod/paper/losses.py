"""The graph losses of one image with N proposals. sg stops the gradient."""

import torch
from torch import Tensor
from torch.nn import functional as F


def divergence(target: Tensor, logits: Tensor) -> Tensor:
    """KL(sg softmax(target) ‖ softmax(logits)), averaged over the rows."""
    return F.kl_div(logits.log_softmax(1), target.detach().log_softmax(1), reduction="batchmean", log_target=True)


def graph_distillation(student: Tensor, teacher: Tensor, student_graph: Tensor, teacher_graph: Tensor) -> Tensor:
    """L_GD = KL(sg pᵀ ‖ pˢ) + KL(sg pˢ ‖ p̃ˢ) + KL(sg pᵀ ‖ p̃ᵀ), from class logits before and after the graph."""
    return divergence(teacher, student) + divergence(student, student_graph) + divergence(teacher, teacher_graph)


def rescaled_rows(relations: Tensor) -> Tensor:
    """Each row spread over [0, 1]. A constant row becomes zeros."""
    low, high = relations.detach().aminmax(dim=1, keepdim=True)
    return (relations.detach() - low) / (high - low).clamp_min(torch.finfo(relations.dtype).tiny)


def positive_pairs(relations: Tensor, threshold: float = 0.5) -> Tensor:
    """P_i, as an N × N mask: the proposals in the upper part of row i of R, and i itself."""
    return (rescaled_rows(relations) > threshold).fill_diagonal_(True)


def graph_contrast(anchors: Tensor, others: Tensor, positives: Tensor, temperature: float = 0.07) -> Tensor:
    """L_GC = −(0.5 / N) Σ_i (1 / |P_i|) Σ_{j ∈ P_i} log(exp s_ij / Σ_l exp s_il), with s_ij = cos(a_i, b_j) / τ."""
    similarity = F.normalize(anchors, dim=1) @ F.normalize(others, dim=1).T / temperature
    return -0.5 * ((similarity.log_softmax(1) * positives).sum(1) / positives.sum(1)).mean()
