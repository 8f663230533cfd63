"""What a ruled function costs in a compiled loop: `python -m benchmarks.rules`."""

import time

import numpy as np

import undertow as ut

STEPS = 2000


def sine(x):
    return np.sin(np.frombuffer(x.tobytes()))


def simulate(x, step):
    u = x.copy()
    for _ in range(STEPS):
        u[1:] -= 0.001 * step(u)[:-1]
    return np.sum(u**2)


def compiled_rule():
    ut.rules.vjp(sine)(lambda x: (np.sin(x), lambda cotangent: (np.cos(x) * cotangent,)))


def jvp_rule():
    ut.rules.jvp(sine)(lambda x, dx: (sine(*x), np.cos(*x) * dx[0]))


def vjp_rule():
    ut.rules.vjp(sine)(lambda x: (sine(x), lambda cotangent: (np.cos(x) * cotangent,)))


def from_torch():
    import torch

    ut.rules.from_torch(sine, torch.sin)


CASES = {
    "overlay": lambda: ut.rules.overlay(sine)(np.sin),
    "rule that compiles": compiled_rule,
    "jvp rule that calls the function": jvp_rule,
    "vjp rule, a black box": vjp_rule,
    "import from PyTorch": from_torch,
}


def seconds(function, *args):
    start = time.process_time()
    function(*args)
    return time.process_time() - start


def main():
    x = np.linspace(0.1, 1.0, 100)
    plain = min(seconds(simulate, x, sine) for _ in range(5))
    print(f"A plain call takes {1e6 * plain / STEPS:.1f} µs a step, for {STEPS} steps\n")
    print("| Gradient with | First call, s | Later calls, µs a step |\n| --- | --- | --- |")
    for name, register in CASES.items():
        with ut.rules.Registry():
            register()
            gradient = ut.grad(simulate, backend="native")
            first, *later = (seconds(gradient, x, sine) for _ in range(4))
        print(f"| {name} | {first:.2f} | {1e6 * min(later) / STEPS:.1f} |")


if __name__ == "__main__":
    main()
