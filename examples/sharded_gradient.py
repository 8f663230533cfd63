"""Fit a logistic regression to data that is spread over a Dask cluster.

Each worker differentiates the loss on its own shards, and the gradients are summed. It needs
`pip install distributed`.
"""

import numpy as np
import scipy.optimize
from distributed import Client, LocalCluster

import undertow as ut

TRUTH = np.array([1.5, -2.0, 0.5, 0.0])


def load_shard(seed):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(20_000, len(TRUTH)))
    return features, np.where(rng.logistic(size=len(features)) < features @ TRUTH, 1.0, -1.0)


def loss(weights, shard):
    features, labels = shard
    return np.sum(np.logaddexp(0, -labels * (features @ weights)))


def fit(client, shard_count=8):
    shards = client.map(load_shard, range(shard_count))  # they stay on the workers
    on_one_shard = ut.value_and_grad(loss)  # each worker compiles it once

    def on_all_shards(weights):
        parts = client.gather([client.submit(on_one_shard, weights, shard) for shard in shards])
        values, gradients = zip(*parts)
        return sum(values), sum(gradients)

    return scipy.optimize.minimize(on_all_shards, 0 * TRUTH, jac=True, method="L-BFGS-B")


def main():
    cluster = LocalCluster(n_workers=2, host="127.0.0.1", dashboard_address="127.0.0.1:0")
    with cluster, Client(cluster) as client:
        print("weights:", *fit(client).x.round(3))


if __name__ == "__main__":
    main()
