"""The graph and its losses against the equations, written out entry by entry."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from irg_sfod.paper.losses import graph_contrast, graph_distillation, positive_pairs
from irg_sfod.paper.networks import RelationGraph
from scipy.special import softmax
from scipy.stats import entropy

cases = given(seed=st.integers(0, 1000), count=st.integers(1, 6))


def affine(layer, rows):
    return rows @ layer.weight.detach().numpy().T + layer.bias.detach().numpy()


@cases
def test_graph(seed, count):
    torch.manual_seed(seed)
    graph, features = RelationGraph(8).double(), torch.randn(count, 8).double()
    for weight in graph.parameters():
        torch.nn.init.normal_(weight)
    hidden = features.numpy()
    relations = affine(graph.query, hidden) @ affine(graph.key, hidden).T
    adjacency = np.array([[value**2 / (row**2).sum() for value in row] for row in relations])
    for layer in graph.layers:
        hidden = np.maximum(affine(layer, adjacency @ hidden), 0)
    assert graph(features, graph.relations(features)).detach().numpy() == pytest.approx(hidden)


def test_the_graph_has_the_published_widths():
    with torch.device("meta"):
        assert [layer.out_features for layer in RelationGraph(2048).layers] == [512, 512, 2048]


@cases
def test_distillation(seed, count):
    logits = np.random.default_rng(seed).normal(size=(4, count, 3))
    student, teacher, student_graph, teacher_graph = softmax(logits, 2)
    pairs = (teacher, student), (student, student_graph), (teacher, teacher_graph)
    expected = sum(entropy(p, q, axis=1).mean() for p, q in pairs)
    assert graph_distillation(*torch.tensor(logits)).item() == pytest.approx(expected)


def test_distillation_moves_no_target():
    logits = torch.randn(4, 5, 3, generator=torch.Generator().manual_seed(0), requires_grad=True)
    graph_distillation(*logits).backward()
    assert not logits.grad[1].any()
    assert torch.allclose(logits.grad[0], (logits[0].softmax(1) - logits[1].softmax(1)) / 5, atol=1e-6)


@cases
def test_contrast(seed, count):
    random = np.random.default_rng(seed)
    a, b, relations = random.normal(size=(count, 4)), random.normal(size=(count, 4)), random.normal(size=(count, count))
    total = 0
    for i, row in enumerate(relations):
        positives = {j for j in range(count) if row[j] - row.min() > 0.5 * np.ptp(row)} | {i}
        s = [a[i] @ b[j] / np.linalg.norm(a[i]) / np.linalg.norm(b[j]) / 0.07 for j in range(count)]
        total += sum(np.log(np.exp(s[j]) / np.exp(s).sum()) for j in positives) / len(positives)
    loss = graph_contrast(torch.tensor(a), torch.tensor(b), positive_pairs(torch.tensor(relations)))
    assert loss.item() == pytest.approx(-0.5 / count * total)


def test_constant_relations_divide_by_nothing():
    assert torch.equal(positive_pairs(torch.ones(3, 3)), torch.eye(3, dtype=torch.bool))
    assert RelationGraph(4)(torch.zeros(3, 4), torch.zeros(3, 3)).isfinite().all()
