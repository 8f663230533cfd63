"""Each function's values and gradients, in a plain call and in both engines, equal PyTorch's."""

import inspect
from functools import partial

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import undertow as ut
from undertow import nn

TOLERANCE = {np.float64: 1e-11, np.float32: 2e-5}


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def positive(*shape):
    return np.exp(normal(*shape))


def tied(*shape):
    return np.round(normal(*shape))


KINKS = np.array([-700, -40, -20, -3, -0.5, -1e-9, 0, 1e-9, 0.7, 6, 10, 19.9, 20, 20.1, 90, 700])
LINE, IMAGE, VOLUME = normal(3, 4, 11), normal(3, 4, 7, 9), normal(2, 2, 5, 4, 6)
QKV = normal(2, 4, 5, 3), normal(2, 4, 6, 3), normal(2, 4, 6, 7)
TOKENS = np.array([[4, 0, 2], [2, 2, 5]])
ATTENDS = (normal(5, 6) > -0.5) & (np.arange(5) != 3)[:, None]  # one query attends to nothing
MASKED = np.where(normal(3, 5) > 1, -np.inf, 300 * normal(1, 3, 5)[0])

# Each takes `nn` or `torch.nn.functional`, then the arrays. All the floats are differentiated.
# fmt: off
CASES = {
    "conv1d": (lambda F, *a: F.conv1d(*a), LINE, normal(5, 4, 3), normal(5)),
    "conv1d options": (lambda F, *a: F.conv1d(*a, None, 2, 3, 2, 2), LINE, normal(6, 2, 4)),
    "conv1d unbatched": (lambda F, *a: F.conv1d(*a, padding="valid"), LINE[0], normal(1, 4, 11)),
    "conv2d": (lambda F, *a: F.conv2d(*a, padding=1), IMAGE, normal(5, 4, 3, 3), normal(5)),
    "conv2d options": (
        lambda F, *a: F.conv2d(*a, stride=(2, 3), padding=[0, 2], dilation=(2, 1), groups=2),
        IMAGE, normal(6, 2, 2, 3), normal(6)),
    "conv2d same": (
        lambda F, *a: F.conv2d(*a, padding="same", dilation=(1, 3)), IMAGE, normal(2, 4, 4, 2)),
    "conv2d depthwise": (lambda F, *a: F.conv2d(*a, groups=4), IMAGE, normal(4, 1, 3, 3)),
    "conv2d pointwise": (lambda F, *a: F.conv2d(*a, stride=2), IMAGE[:1], normal(3, 4, 1, 1)),
    "conv2d no images": (lambda F, *a: F.conv2d(*a), IMAGE[:0], normal(3, 4, 2, 2), normal(3)),
    "conv3d": (
        lambda F, *a: F.conv3d(*a, stride=(1, 2, 2), padding=1, dilation=(2, 1, 1), groups=2),
        VOLUME, normal(4, 1, 2, 3, 2), normal(4)),
    "conv_transpose1d": (
        lambda F, *a: F.conv_transpose1d(*a, None, 1, 1, 2, 2, 3), LINE[0], normal(4, 3, 2)),
    "conv_transpose2d": (
        lambda F, *a: F.conv_transpose2d(*a, stride=2), IMAGE, normal(4, 3, 3, 2), normal(3)),
    "conv_transpose2d options": (
        lambda F, *a: F.conv_transpose2d(
            *a, stride=(3, 2), padding=(1, 2), output_padding=(2, 1), groups=2, dilation=(1, 2)),
        IMAGE, normal(4, 3, 2, 3), normal(6)),
    "conv_transpose3d": (
        lambda F, *a: F.conv_transpose3d(*a, stride=(1, 2, 1), padding=(1, 0, 1)),
        VOLUME, normal(2, 3, 3, 2, 2)),
    "max_pool1d": (lambda F, x: F.max_pool1d(x, 3, 2, 1, 2, True), LINE),
    "max_pool1d long": (lambda F, x: F.max_pool1d(x, 20, 7), tied(3, 41)),
    "max_pool2d ties": (lambda F, x: F.max_pool2d(x, 2), tied(3, 4, 7, 9)),
    "max_pool2d overlapping ties": (
        lambda F, x: F.max_pool2d(x, (3, 2), 1, padding=1), tied(3, 4, 7, 9)),
    "max_pool2d ceil": (lambda F, x: F.max_pool2d(x, 2, (2, 3), (1, 0), ceil_mode=True), IMAGE),
    "max_pool3d": (lambda F, x: F.max_pool3d(x, (2, 1, 3), dilation=(2, 1, 1)), VOLUME),
    "avg_pool1d": (lambda F, x: F.avg_pool1d(x, 4, 3, 2, True), LINE),
    "avg_pool2d": (lambda F, x: F.avg_pool2d(x, 3, 2, 1), IMAGE[0]),
    "avg_pool2d without padding": (
        lambda F, x: F.avg_pool2d(x, (4, 3), 2, 1, ceil_mode=True, count_include_pad=False), IMAGE),
    "avg_pool3d": (lambda F, x: F.avg_pool3d(x, 2, ceil_mode=True, divisor_override=3), VOLUME),
    "interpolate": (lambda F, x: F.interpolate(x, scale_factor=2), IMAGE),
    "interpolate nearest": (lambda F, x: F.interpolate(x, (7, 3, 10)), VOLUME),
    "interpolate nearest-exact": (
        lambda F, x: F.interpolate(x, scale_factor=(1.7, 0.6), mode="nearest-exact"), IMAGE),
    "interpolate linear": (lambda F, x: F.interpolate(x, None, 2.3, "linear"), LINE),
    "interpolate bilinear": (lambda F, x: F.interpolate(x, (12, 1), None, "bilinear", True), IMAGE),
    "interpolate bicubic": (lambda F, x: F.interpolate(x, (16, 5), mode="bicubic"), IMAGE),
    "interpolate trilinear": (
        lambda F, x: F.interpolate(x, None, 1.5, "trilinear", recompute_scale_factor=True), VOLUME),
    "relu": (lambda F, x: F.relu(x), KINKS),
    "leaky_relu": (lambda F, x: F.leaky_relu(x) + F.leaky_relu(x, negative_slope=0.3), KINKS),
    "elu": (lambda F, x: F.elu(x) + F.elu(x, alpha=0.4), KINKS),
    "selu": (lambda F, x: F.selu(x), KINKS),
    "gelu": (lambda F, x: F.gelu(x), KINKS),
    "gelu tanh": (lambda F, x: F.gelu(x, approximate="tanh"), KINKS),
    "sigmoid": (lambda F, x: F.sigmoid(x), KINKS),
    "logsigmoid": (lambda F, x: F.logsigmoid(x), KINKS),
    "tanh": (lambda F, x: F.tanh(x), KINKS),
    "silu": (lambda F, x: F.silu(x), KINKS),
    "softplus": (lambda F, x: F.softplus(x) + F.softplus(x, beta=0.5, threshold=3), KINKS),
    "mish": (lambda F, x: F.mish(x), KINKS),
    "softmax": (lambda F, x: F.softmax(x, dim=1), IMAGE),
    "softmax masked": (lambda F, x: F.softmax(x, -1), MASKED),
    "log_softmax": (lambda F, x: F.log_softmax(x, dim=0), 300 * LINE),
    "dropout off": (lambda F, x: F.dropout(x, 0.3, training=False), LINE),
    "batch_norm": (
        lambda F, x, *a: F.batch_norm(x, None, None, *a, training=True, eps=0.01),
        IMAGE, normal(4), positive(4)),
    "batch_norm rows": (lambda F, x: F.batch_norm(x, None, None, training=True), normal(6, 3)),
    "layer_norm": (lambda F, x: F.layer_norm(x, (11,)), LINE),
    "layer_norm affine": (
        lambda F, x, *a: F.layer_norm(x, [7, 9], *a, eps=0.1), IMAGE, normal(7, 9), positive(7, 9)),
    "group_norm": (lambda F, x, *a: F.group_norm(x, 2, *a), IMAGE, normal(4), positive(4)),
    "group_norm of each channel": (lambda F, x: F.group_norm(x, 4, eps=0.1), LINE),
    "embedding": (lambda F, *a: F.embedding(*a), TOKENS, normal(6, 4)),
    "embedding padding": (lambda F, *a: F.embedding(*a, padding_idx=-4), TOKENS, normal(6, 4)),
    "scaled_dot_product_attention": (lambda F, *a: F.scaled_dot_product_attention(*a), *QKV),
    "scaled_dot_product_attention causal": (
        lambda F, *a: F.scaled_dot_product_attention(*a, is_causal=True, scale=0.8), *QKV),
    "scaled_dot_product_attention boolean mask": (
        lambda F, *a: F.scaled_dot_product_attention(*a), *QKV, ATTENDS),
    "scaled_dot_product_attention added mask, shared heads": (
        lambda F, *a: F.scaled_dot_product_attention(*a, enable_gqa=True),
        QKV[0], QKV[1][:, :2], QKV[2][:, :2], normal(4, 1, 6)),
    "a block of layers": (
        lambda F, x, w: F.avg_pool2d(F.silu(F.group_norm(F.conv2d(x, w), 2)), 2).reshape(3, -1),
        IMAGE, normal(6, 4, 2, 2)),
}
# fmt: on


def is_float(x):
    return x.dtype.kind == "f"


def by_torch(f, arrays):
    """The value, a cotangent for it, and the gradient for each array."""
    tensors = [torch.tensor(x, requires_grad=is_float(x)) for x in arrays]
    value = f(torch.nn.functional, *tensors)
    cotangent = torch.tensor(positive(*value.shape), dtype=value.dtype)
    value.backward(cotangent)
    gradients = [None if x.grad is None else x.grad.numpy() for x in tensors]
    return value.detach().numpy(), cotangent.numpy(), gradients


def assert_same(got, wanted):
    tolerance = TOLERANCE[wanted.dtype.type]
    typical = np.median(abs(wanted)) if wanted.size else 0
    assert_allclose(got, wanted, rtol=tolerance, atol=tolerance * (1 + typical), strict=True)


def compare(f, arrays, backend):
    value, cotangent, gradients = by_torch(f, arrays)
    assert_same(f(nn, *arrays), value)
    traced, pullback = ut.vjp(partial(f, nn), *arrays, backend=backend)
    assert_same(traced, value)
    for got, wanted in zip(pullback(cotangent), gradients, strict=True):
        if wanted is not None:
            assert_same(got, wanted)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    "dtype, backend",
    [
        (np.float32, "native"),
        (np.float64, "eager"),
        pytest.param(np.float64, "native", marks=pytest.mark.slow),
        pytest.param(np.float32, "eager", marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(name, dtype, backend):
    f, *arrays = CASES[name]
    compare(f, [x.astype(dtype) if is_float(x) else x for x in arrays], backend)


def test_every_function_has_a_case():
    functions = {name for name in nn.__all__ if inspect.isfunction(getattr(nn, name))}
    assert functions <= {name.split()[0] for name in CASES}


def test_running_statistics_are_updated_once_and_then_used(backend):
    def f(F, x, weight, mean, variance, training):
        return (F.batch_norm(x, mean, variance, weight, None, training, 0.3) ** 3).sum()

    ours = [IMAGE, normal(4), normal(1, 4)[0], positive(4)]
    theirs = [torch.tensor(x, requires_grad=k < 2) for k, x in enumerate(ours)]
    for training in (True, True, False):
        value, gradients = ut.value_and_grad(f, (1, 2), backend=backend)(nn, *ours, training)
        wanted = f(torch.nn.functional, *theirs, training)
        wanted = wanted.detach(), *torch.autograd.grad(wanted, theirs[:2]), *theirs[2:]
        for got, tensor in zip((value, *gradients, *ours[2:]), wanted, strict=True):
            assert_same(got, tensor.numpy())


def smooth_network(F, x, weight):
    y = F.tanh(F.batch_norm(F.conv2d(x, weight, stride=2, padding=1), None, None, training=True))
    return (F.conv_transpose2d(F.max_pool2d(y, 2), weight) ** 2).sum()


def test_second_derivatives():
    primals, tangents = (IMAGE, normal(2, 4, 3, 3)), (positive(*IMAGE.shape), tied(2, 4, 3, 3))
    _, wanted = torch.autograd.functional.vhp(
        partial(smooth_network, torch.nn.functional),
        *(tuple(map(torch.tensor, arrays)) for arrays in (primals, tangents)),
    )
    products = ut.hvp(partial(smooth_network, nn), primals, tangents, backend="native")
    for got, tensor in zip(products, wanted, strict=True):
        assert_same(got, tensor.numpy())


@pytest.mark.slow
def test_shapes_and_options_that_change_between_calls():
    for batch, side, stride, size in [(2, 8, 1, 2), (3, 9, 2, 3), (5, 14, 3, 2)]:

        def f(F, x, weight):
            y = F.max_pool2d(F.conv2d(x, weight, None, stride, size), size, ceil_mode=True)
            return F.interpolate(y, scale_factor=size / 1.5, mode="bilinear")

        compare(f, [normal(batch, 2, side, side), normal(3, 2, size, size)], "native")


def random_window_call(rng):
    """The name and arguments of a call, which may well be invalid."""
    dims = int(rng.integers(1, 4))

    def sizes(least, most):
        return tuple(rng.integers(least, most + 1, dims).tolist())

    groups, ceil_mode, counts_padding = int(rng.integers(1, 3)), *(rng.random(2) < 0.5).tolist()
    x, kernel = np.round(rng.standard_normal((2, 2 * groups, *sizes(3, 9))), 1), sizes(1, 4)
    weight, steps = rng.standard_normal((2 * groups, 2, *kernel)), (sizes(1, 3), sizes(0, 2))
    calls = {
        "conv": (x, weight, None, *steps, sizes(1, 2), groups),
        "conv_transpose": (x, weight, None, *steps, sizes(0, 1), groups, sizes(1, 2)),
        "max_pool": (x, kernel, *steps, sizes(1, 2), ceil_mode),
        "avg_pool": (x, kernel, *steps, ceil_mode, counts_padding),
    }
    name = rng.choice(list(calls))
    return f"{name}{dims}d", calls[name]


def test_random_windows_give_the_same_values():
    rng, compared = np.random.default_rng(0), 0
    for _ in range(1500):
        name, args = random_window_call(rng)
        tensors = [torch.tensor(x) if isinstance(x, np.ndarray) else x for x in args]
        try:
            wanted = getattr(torch.nn.functional, name)(*tensors).numpy()
        except RuntimeError:
            continue
        if wanted.size:
            assert_same(getattr(nn, name)(*args), wanted)
            compared += 1
    assert compared > 700


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "linear", "bilinear", "bicubic"])
def test_every_small_change_of_length(mode, dtype):
    for n in range(1, 9):
        x = normal(1, 1, *[n] * (1 + mode.startswith("bi"))).astype(dtype)
        sizes = [{"size": m} for m in range(1, 50)]
        factors = [{"scale_factor": k / 10} for k in range(3, 40) if n * k > 10]
        for options in sizes + factors:
            wanted = torch.nn.functional.interpolate(torch.tensor(x), mode=mode, **options)
            assert_same(nn.interpolate(x, mode=mode, **options), wanted.numpy())
