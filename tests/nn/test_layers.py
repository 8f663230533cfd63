"""Layers, their trees, dropout, and the page of the manual."""

import copy
import dataclasses
import pickle
from functools import partial

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import undertow as ut
from tests.support import numbers
from tests.test_docs import ROOT, blocks, run
from undertow import nn

MODEL = nn.Chain(
    nn.Chain(nn.Conv(2, 4, (3, 2), padding=1, groups=2), nn.BatchNorm(4, momentum=0.3), nn.relu),
    partial(nn.max_pool2d, kernel_size=2),
    nn.GroupNorm(2, 4),
    nn.LayerNorm((3, 3)),
    nn.Dense(3, 5, bias=False),
)


def twin_of_the_model(params):
    t = torch.nn
    first = t.Sequential(
        t.Conv2d(2, 4, (3, 2), padding=1, groups=2), t.BatchNorm2d(4, momentum=0.3), t.ReLU()
    )
    rest = t.MaxPool2d(2), t.GroupNorm(2, 4), t.LayerNorm((3, 3)), t.Linear(3, 5, bias=False)
    twin = t.Sequential(first, *rest).double()
    t.utils.vector_to_parameters(torch.tensor(ut.ravel(params)[0]), twin.parameters())
    return twin


def loss(params, state, model, x, training):
    y, state = model(x, params, state, training=training)
    return np.sum(y**3), state


def test_a_model_trains_and_evaluates_as_pytorch_s_does(backend):
    params, state = MODEL.init(0)
    vector, unravel = ut.ravel(params)
    params = unravel(vector * numbers(len(vector)) + 0.1)
    twin, step = twin_of_the_model(params), ut.value_and_grad(loss, has_aux=True, backend=backend)
    for batch, training in [(4, True), (3, True), (3, False)]:
        x, given, before = numbers(batch, 2, 6, 5), state, ut.ravel(state)[0]
        (value, state), gradient = step(params, given, MODEL, x, training)
        wanted = (twin.train(training)(torch.tensor(x)) ** 3).sum()
        slopes = torch.cat([g.ravel() for g in torch.autograd.grad(wanted, twin.parameters())])
        assert_allclose(value, wanted.item(), rtol=1e-11)
        assert_allclose(ut.ravel(gradient)[0], slopes, rtol=1e-8, atol=1e-10)
        assert_allclose(state[0][1]["running_mean"], twin[0][1].running_mean, rtol=1e-11)
        assert_allclose(state[0][1]["running_var"], twin[0][1].running_var, rtol=1e-11)
        assert_array_equal(ut.ravel(given)[0], before)


def test_a_model_is_an_immutable_value():
    model = nn.Chain(nn.Dense(2, 3), nn.relu, nn.Chain(nn.Dropout(0.1)))
    assert {model: "found"}[pickle.loads(pickle.dumps(model))] == "found"
    with pytest.raises(dataclasses.FrozenInstanceError):
        model.layers = ()


def test_initial_parameters_follow_the_seed_the_dtype_and_the_fan_in():
    layer = nn.Conv(8, 50, (5, 5), groups=2)
    first, again, other = (ut.ravel(layer.init(seed, np.float32)[0])[0] for seed in (1, 1, 2))
    assert_array_equal(first, again)
    assert first.dtype == np.float32 and not np.array_equal(first, other)
    assert_allclose([first.min(), first.max()], [-0.1, 0.1], rtol=0.01)


def test_dropout_zeroes_its_share_and_keeps_the_mean():
    x, rng = np.ones(100_000, np.float32), np.random.default_rng(0)
    y = nn.dropout(x, 0.2, rng=rng)
    assert y.dtype == np.float32 and set(y) == {0, 1.25}
    assert np.mean(y == 0) == pytest.approx(0.2, abs=0.005)
    assert_array_equal(nn.dropout(x, 0, rng=rng), x)
    assert_array_equal(nn.dropout(x, 1, rng=rng), 0 * x)


def test_dropout_compiles_whole_and_draws_as_a_plain_call_does(backend):
    model = nn.Chain(nn.Dropout(0.4), nn.Dropout(0.1))
    params, state = model.init(0)
    plain, step = copy.deepcopy(state), ut.grad(loss, 3, has_aux=True, backend=backend)
    for batch in (6, 6, 4, 5):
        x = numbers(batch, 7)
        gradient, state = step(params, state, model, x, True)
        y, plain = model(x, params, plain, training=True)
        assert 0 < np.count_nonzero(y) < y.size
        assert_allclose(gradient, 3 * y**3 / x)
    assert state[1]["rng"].random() == plain[1]["rng"].random()


def test_attention_drops_weights():
    q, k, values = numbers(9, 3), numbers(8, 3), np.eye(8)
    dropped = nn.scaled_dot_product_attention(q, k, values, None, 0.3, rng=np.random.default_rng(0))
    weights = nn.scaled_dot_product_attention(q, k, values)
    assert_allclose(dropped, nn.dropout(weights, 0.3, rng=np.random.default_rng(0)))


def test_results_share_no_memory_with_the_input():
    x = numbers(2, 3, 4)
    for y in nn.max_pool1d(x, 1), nn.avg_pool1d(x, 1), nn.interpolate(x, 4):
        assert_array_equal(y, x)
        assert y.flags.writeable and not np.shares_memory(x, y)


def test_the_manual_s_examples(tmp_path):
    names = run("\n".join(blocks("docs/nn.md", "python")), tmp_path)
    assert names["value"] < 0.01


def test_the_manual_lists_every_name():
    page = (ROOT / "docs/nn.md").read_text()
    assert [name for name in nn.__all__ if f"`{name}" not in page] == []
