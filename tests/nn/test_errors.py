"""Bad shapes and arguments raise the same clear error in a plain call and under a gradient."""

import re

import numpy as np
import pytest
from numpy import ones

import undertow as ut
from undertow import nn

X, W = ones((2, 4, 5, 5)), ones((6, 4, 3, 3))


def applied(layer, x, **options):
    return layer(x, *layer.init(0), **options)


# fmt: off
MISTAKES = {
    "shape (batch, channels, height, width)": lambda x: nn.conv2d(x[0, 0], W),
    "input has 3 channels": lambda x: nn.conv2d(x[:, :3], W),
    "kernel of 2 axes": lambda x: nn.conv2d(x, W[0]),
    "bias must have shape (6,)": lambda x: nn.conv2d(x, W, ones(1)),
    "6 output channels cannot be split into 4": lambda x: nn.conv2d(x, W[:, :1], groups=4),
    "groups must be at least 1": lambda x: nn.conv2d(x, W, groups=0),
    "stride must be at least 1": lambda x: nn.conv2d(x, W, stride=(1, -1)),
    "stride must be an integer": lambda x: nn.conv2d(x, W, stride=1.5),
    "one for each of 2 axes": lambda x: nn.conv2d(x, W, padding=(1, 1, 1, 1)),
    "'same', 'valid' or integers": lambda x: nn.conv2d(x, W, padding="SAME"),
    "needs a stride of 1": lambda x: nn.conv2d(x, W, stride=2, padding="same"),
    "kernel spans (7, 7)": lambda x: nn.conv2d(x, W, dilation=3),
    "needs 6": lambda x: nn.conv_transpose2d(x, W),
    "less than the stride": lambda x: nn.conv_transpose2d(x, W[:4], output_padding=1),
    "leaves nothing": lambda x: nn.conv_transpose2d(x, W[:4], padding=4),
    "at most half": lambda x: nn.max_pool2d(x, 2, padding=2),
    "kernel spans (6, 6)": lambda x: nn.avg_pool2d(x, 6),
    "divisor_override": lambda x: nn.avg_pool2d(x, 2, divisor_override=0),
    "either size or scale_factor": lambda x: nn.interpolate(x, 3, 2.0),
    "size of the output must be at least 1": lambda x: nn.interpolate(x, scale_factor=0.1),
    "mode must be one of": lambda x: nn.interpolate(x, 3, mode="area"),
    "input of 3 axes": lambda x: nn.interpolate(x, 3, mode="linear"),
    "align_corners has no meaning": lambda x: nn.interpolate(x, 3, align_corners=True),
    "'none' or 'tanh'": lambda x: nn.gelu(x, "fast"),
    "axis 4 is out of bounds": lambda x: nn.softmax(x, 4),
    "between 0 and 1": lambda x: nn.dropout(x, 20),
    "needs a Generator": lambda x: nn.dropout(x),
    "more than one value": lambda x: nn.batch_norm(x[:1, :, 0, 0], None, None, training=True),
    "needed unless training": lambda x: nn.batch_norm(x, None, None),
    "running_var must have shape (4,)": lambda x: nn.batch_norm(x, ones(4), ones(1)),
    "array of floats": lambda x: nn.batch_norm(x, ones(4, int), ones(4), training=True),
    "must end with (4,)": lambda x: nn.layer_norm(x, 4),
    "weight must have shape (5, 5)": lambda x: nn.layer_norm(x, (5, 5), ones(5)),
    "4 channels cannot be split into 3": lambda x: nn.group_norm(x, 3),
    "integer indices": lambda x: nn.embedding(ones(2), x[0, 0]),
    "from 0 to 4, but run from -1 to 2": lambda x: nn.embedding([2, -1], x[0, 0]),
    "one of 5 rows": lambda x: nn.embedding([2], x[0, 0], padding_idx=5),
    "(..., S, E)": lambda x: nn.scaled_dot_product_attention(x, x[..., :2], x),
    "does not broadcast": lambda x: nn.scaled_dot_product_attention(x, x, x, ones((3, 1, 1, 1, 1))),
    "must be boolean": lambda x: nn.scaled_dot_product_attention(x, x, x, ones(5, int)),
    "such as (3, 3)": lambda x: nn.Conv(4, 6, 3),
    "takes layers and functions": lambda x: nn.Chain([nn.relu]),
    "last axis of length 4": lambda x: applied(nn.Dense(4, 2), x),
    "needs a shape (batch, 3, ...)": lambda x: applied(nn.GroupNorm(1, 3), x),
    "training=True or training=False": lambda x: applied(nn.Chain(nn.BatchNorm(4)), x),
    "trees from model.init": lambda x: nn.Dense(5, 2)(x, {}, {}),
    "Chain has 2 layers": lambda x: nn.Chain(nn.relu, nn.relu)(x, ({},), ({},)),
    "float32 or float64": lambda x: nn.Dense(5, 2).init(0, int),
}
# fmt: on


@pytest.mark.parametrize("message", MISTAKES)
def test_mistake(message):
    for f in MISTAKES[message], ut.grad(MISTAKES[message]):
        with pytest.raises((ValueError, TypeError, IndexError), match=re.escape(message)):
            f(X)


def test_compiled_code_checks_each_call_s_indices():
    gradient = ut.grad(lambda table, ids: nn.embedding(ids, table).sum(), backend="native")
    assert gradient(ones((3, 1)), np.array([2, 2])).ravel().tolist() == [0, 0, 2]
    with pytest.raises(IndexError, match="from 0 to 2"):
        gradient(ones((3, 1)), np.array([2, -1]))
