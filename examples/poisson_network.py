"""Train a physics-informed network on Poisson's equation, through `grad` of `laplacian`.

    python examples/poisson_network.py [PICTURE]

The problem is Δu = f on the unit square, with u = 0 on its edge. The network sees only f. The
picture, which needs matplotlib, shows its error against the exact solution.
"""

import sys
from itertools import pairwise
from time import perf_counter

import numpy as np

import undertow as ut
from undertow.optimize import minimize

WIDTHS = 2, 16, 16, 1


def exact(x, y):
    return np.sin(np.pi * x) * np.sin(2 * np.pi * y) * np.exp(x)


def source(x, y):
    along_x = (1 - 5 * np.pi**2) * np.sin(np.pi * x) + 2 * np.pi * np.cos(np.pi * x)
    return along_x * np.sin(2 * np.pi * y) * np.exp(x)


def solution(point, layers):
    """Plain NumPy, for one point. The last factor makes it vanish on the edge."""
    h = 2 * point - 1
    for weights, bias in layers[:-1]:
        h = np.tanh(weights @ h + bias)
    weights, bias = layers[-1]
    return (weights @ h + bias)[0] * 16 * np.prod(point * (1 - point))


def residual(layers, points, sources):
    laplacians = ut.vmap(ut.laplacian(solution), in_axes=(0, None))(points, layers)
    return np.mean((laplacians - sources) ** 2) / np.mean(sources**2)


def train(steps, seed=0):
    """The layers, and the residual after each step."""
    rng = np.random.default_rng(seed)
    layers = [
        (rng.normal(size=(n, m)) / np.sqrt(m), 0.3 * rng.normal(size=n))
        for m, n in pairwise(WIDTHS)
    ]
    points, history = rng.uniform(size=(512, 2)), []
    fit = minimize(  # which takes value_and_grad of the residual
        residual,
        layers,
        args=(points, source(*points.T)),
        method="L-BFGS-B",
        callback=lambda intermediate_result: history.append(intermediate_result.fun),
        options={"maxiter": steps, "maxcor": 30, "ftol": 0, "gtol": 0},
    )
    return fit.x, history


def on_a_grid(layers):
    """The coordinates, the network's values, and their errors."""
    x, y = np.meshgrid(*2 * [np.linspace(0, 1, 101)])
    u = ut.vmap(solution, in_axes=(0, None))(np.column_stack([x.ravel(), y.ravel()]), layers)
    return x, y, u.reshape(x.shape), u.reshape(x.shape) - exact(x, y)


def plot(x, y, u, error, history, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 3.6), layout="constrained")
    *maps, curve = figure.subplots(1, 3)
    for axes, field, title in zip(maps, (u, error), ("Network", "Network minus exact solution")):
        limit = abs(field).max()
        image = axes.pcolormesh(x, y, field, cmap="RdBu_r", vmin=-limit, vmax=limit)
        figure.colorbar(image).formatter.set_powerlimits((-2, 2))
        axes.set(title=title, xlabel="x", ylabel="y", aspect="equal")
    curve.semilogy(history)
    curve.set(title="Relative mean square of Δu - f", xlabel="L-BFGS step")
    figure.savefig(path, dpi=90)


def main(path="poisson_network.png", steps=2000):
    start = perf_counter()
    layers, history = train(steps)
    print(f"{len(history)} steps took {perf_counter() - start:.1f} s, compilation included.")
    x, y, u, error = on_a_grid(layers)
    print(f"Largest error: {abs(error).max():.1e}, where the solution reaches {abs(u).max():.2f}.")
    plot(x, y, u, error, history, path)
    print(f"Wrote {path}")
    return abs(error).max()


if __name__ == "__main__":
    main(*sys.argv[1:2])
