"""State outside the arguments: work arrays, settings that change between calls, generators."""

from types import SimpleNamespace

import numpy as np

from tests.corpus.programs import normal, positive, program

PREDICTORS = np.cos(np.arange(15.0)).reshape(5, 3)
RESIDUAL = np.zeros(5)


@program(lambda rng: (normal(rng, 3),), watch=lambda: RESIDUAL)
def global_residual_buffer(beta):
    np.matmul(PREDICTORS, beta, out=RESIDUAL)
    RESIDUAL[:] = 1.0 - RESIDUAL
    return 0.5 * RESIDUAL @ RESIDUAL


TEMPERATURE = 1.0


@program(
    lambda rng: (normal(rng, 4),), before=lambda call: globals().update(TEMPERATURE=1.0 + call)
)
def global_scalar_rebound(energy):
    return -TEMPERATURE * np.log(np.sum(np.exp(-energy / TEMPERATURE)))


OBSERVED = np.zeros(4)


@program(lambda rng: (normal(rng, 4),), before=lambda call: OBSERVED.fill(0.7 * call))
def global_array_refilled(x):
    return np.sum((x - np.exp(OBSERVED)) ** 2) * (1 + OBSERVED.max())


CONFIG = {"terms": 2, "robust": False}


@program(
    lambda rng: (normal(rng, 4),),
    before=lambda call: CONFIG.update(terms=2 + call, robust=call == 1),
)
def settings_change_control_flow(x):
    total = 0.0
    for k in range(1, CONFIG["terms"]):
        term = np.sum(np.sin(k * x) ** 2)
        total += np.log1p(term) if CONFIG["robust"] else term
    return total


link = np.exp


def _apply_link(x):
    return link(x)


@program(
    lambda rng: (normal(rng, 3),),
    before=lambda call: globals().update(link=[np.exp, np.sin, lambda z: z**3][call]),
)
def callee_redefined(x):
    return _apply_link(x).sum()


def _make_misfit():
    data = np.ones(3)

    def closure_data_reused(p):
        L = np.tril(np.outer(p, p)) + np.eye(3)
        return np.sum(np.linalg.solve(L, data) ** 2)

    def load(call):
        nonlocal data
        data = np.array([1.0, 2.0, 1.0 + call // 2])

    return closure_data_reused, load


_misfit, _load = _make_misfit()
program(lambda rng: (normal(rng, 3),), before=_load)(_misfit)


class Ridge:
    strength = 0.1

    def __init__(self):
        self.batch = np.ones((2, 3))

    def loss(self, w):
        return np.mean((self.batch @ w - 1) ** 2) + self.strength * w @ w


MODEL = Ridge()


def _next_batch(call):
    MODEL.batch = np.sin(np.arange(3.0 * (2 + call))).reshape(-1, 3)
    Ridge.strength = 0.1 * 3**call


program(lambda rng: (normal(rng, 3),), before=_next_batch, name="bound_method")(MODEL.loss)

LOG = SimpleNamespace(calls=0, losses=[])


@program(
    lambda rng: (normal(rng, 3),),
    native=False,
    before=lambda call: vars(LOG).update(calls=call, losses=[]),
    watch=lambda: LOG,
)
def logs_its_progress(x):
    LOG.calls += 1
    loss = np.sum(x**4) / LOG.calls
    LOG.losses.append(loss)
    return loss


WARM_START = np.ones(3)


@program(
    lambda rng: (positive(rng, 3),),
    before=lambda call: WARM_START.fill(1.0 + 0.5 * call),
    watch=lambda: WARM_START,
)
def warm_start_read_then_updated(a):
    root = WARM_START
    for _ in range(2):
        root = 0.5 * (root + a / root)
    WARM_START[:] = root
    return root.sum()


ITERATE = np.zeros(4)


def _same_array_new_values(rng):
    ITERATE[1:] = normal(rng, 3)
    return (ITERATE,)


@program(_same_array_new_values, before=lambda call: ITERATE.fill((-0.7) ** call))
def optimiser_reuses_its_array(x):
    return np.sum(x**3) if x[0] > 0 else np.sum(np.cos(x))


@program(lambda rng: (normal(rng), positive(rng), int(rng.integers(1000))), (0, 1), native=False)
def seeded_draws(mu, sigma, seed):
    gen = np.random.default_rng(seed)
    z = mu + sigma * gen.standard_normal(6)
    return np.mean(np.cos(z) * gen.normal(mu, sigma, size=6))


@program(lambda rng: (normal(rng, 6), np.random.default_rng(rng.integers(1000))), native=False)
def generator_argument_advances_once(h, gen):
    keep = gen.random(h.shape) > 0.3
    return np.sum(np.tanh(h * keep / 0.7)[gen.permutation(6)[:4]])
