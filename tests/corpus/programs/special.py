"""scipy.special and NumPy's rarer functions."""

import numpy as np
from scipy import special
from scipy.special import expit, gammaln, logsumexp

from tests.corpus.programs import normal, positive, program


@program(lambda rng: (positive(rng), positive(rng), rng.poisson(3, 6)), (0, 1))
def negative_binomial_likelihood(mu, r, counts):
    ll = gammaln(counts + r) - gammaln(r) - gammaln(counts + 1)
    ll += r * np.log(r / (r + mu)) + special.xlogy(counts, mu / (r + mu))
    return -ll.sum()


@program(lambda rng: (normal(rng, 3), normal(rng, 5, 3), rng.integers(0, 2, 5)))
def logistic_regression(w, X, y):
    p = expit(X @ w)
    return -np.mean(y * np.log(p) + (1 - y) * special.log_expit(-X @ w))


@program(lambda rng: (normal(rng, 3), normal(rng, 3), normal(rng, 5)), (0, 1))
def mixture_likelihood(logits, means, data):
    logp = -0.5 * (data[:, None] - means) ** 2
    weighted = logsumexp(logp, axis=1, b=special.softmax(logits))
    return weighted.sum() + logsumexp(logits)


@program(lambda rng: (normal(rng, 4), rng.uniform(0.2, 0.8)), (0, 1))
def probit_functions(z, q):
    tails = special.log_ndtr(z) + special.erfc(z) * special.ndtr(z - special.ndtri(q))
    return np.sum(tails + special.erf(z) * special.erfinv(q)) + special.logit(q)


@program(lambda rng: (positive(rng, 3),))
def dirichlet_entropy(alpha):
    total = alpha.sum()
    log_norm = special.betaln(alpha[0], alpha[1]) + np.log(special.beta(total - alpha[2], alpha[2]))
    spread = np.sum((alpha - 1) * special.digamma(alpha))
    return log_norm + (total - 3) * special.psi(total) - spread + special.gamma(alpha[0])


@program(lambda rng: (positive(rng, 4), positive(rng)), (0, 1))
def bessel_patterns(r, k):
    airy = (2 * special.j1(k * r) / (k * r)) ** 2
    return np.sum(airy + special.j0(r) / special.i0(k) + special.kv(1.5, k * r))


@program(lambda rng: (normal(rng, 4), rng.uniform(-0.8, 0.8, 5)), (0, 1))
def polynomials_and_sinc(c, x):
    y = np.polyval(c, x) * np.sinc(x) + np.arctanh(x) * np.arccos(x)
    return np.sum(y + np.exp2(x) * np.log2(2 + x) + np.sinh(np.deg2rad(40 * x)))
