"""Neural network operations with PyTorch's conventions, and a few layers, in plain NumPy."""

from undertow.nn.activations import (
    elu,
    gelu,
    leaky_relu,
    log_softmax,
    logsigmoid,
    mish,
    relu,
    selu,
    sigmoid,
    silu,
    softmax,
    softplus,
    tanh,
)
from undertow.nn.convolution import (
    conv1d,
    conv2d,
    conv3d,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
)
from undertow.nn.layers import BatchNorm, Chain, Conv, Dense, Dropout, GroupNorm, Layer, LayerNorm
from undertow.nn.noise import dropout
from undertow.nn.normalisation import batch_norm, group_norm, layer_norm
from undertow.nn.pooling import (
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    max_pool1d,
    max_pool2d,
    max_pool3d,
)
from undertow.nn.resampling import interpolate
from undertow.nn.tokens import embedding, scaled_dot_product_attention

__all__ = [
    "BatchNorm",
    "Chain",
    "Conv",
    "Dense",
    "Dropout",
    "GroupNorm",
    "Layer",
    "LayerNorm",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "batch_norm",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "dropout",
    "elu",
    "embedding",
    "gelu",
    "group_norm",
    "interpolate",
    "layer_norm",
    "leaky_relu",
    "log_softmax",
    "logsigmoid",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "mish",
    "relu",
    "scaled_dot_product_attention",
    "selu",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "tanh",
]
