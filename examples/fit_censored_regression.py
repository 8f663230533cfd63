"""Fit lifetimes from a data frame, of which some were cut short, and give standard errors."""

import numpy as np
import pandas as pd
from scipy import optimize, stats

import undertow as ut

TRUTH = pd.Series({"intercept": 2.0, "load": -0.8, "coated": 0.5, "log shape": 0.9})


def trial(count=2000):
    """Bearings run until they fail, or until the test ends after 20 days."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"load": rng.uniform(0, 2, count), "coated": rng.random(count) < 0.5})
    lifetime = rng.gamma(np.exp(TRUTH["log shape"]), scale(TRUTH.to_numpy(), frame))
    return frame.assign(days=np.minimum(lifetime, 20.0), failed=lifetime < 20)


def scale(p, frame):
    return np.exp(p[0] + p[1] * frame["load"] + p[2] * frame["coated"])


def misfit(p, frame):
    """The negative log-likelihood. A bearing that has not failed is known to last longer."""
    failed, running = frame[frame["failed"]], frame[~frame["failed"]]
    seen = stats.gamma.logpdf(failed["days"], np.exp(p[3]), scale=scale(p, failed))
    unseen = stats.gamma.logsf(running["days"], np.exp(p[3]), scale=scale(p, running))
    return -(seen.sum() + unseen.sum())


def fit(misfit, start, frame):
    found = optimize.minimize(ut.value_and_grad(misfit), start, (frame,), jac=True)
    _, gradient, hessian = ut.value_grad_and_hessian(misfit)(found.x, frame)
    covariance = np.linalg.inv(hessian)
    estimates = found.x - covariance @ gradient  # a last step, by Newton's method
    return pd.DataFrame({"estimate": estimates, "error": np.sqrt(np.diag(covariance))})


def main():
    frame = trial()
    table = fit(misfit, np.ones(4), frame).set_index(TRUTH.index).assign(truth=TRUTH)
    print(f"{(~frame['failed']).sum()} of {len(frame)} lifetimes are censored", table, sep="\n")
    return table


if __name__ == "__main__":
    main()
