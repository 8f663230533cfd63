"""Weighted graphs."""

import networkx as nx
import numpy as np

from benchmarks.packages.calls import at

EDGES = list(nx.connected_watts_strogatz_graph(40, 4, 0.3, seed=1).edges)
WEIGHTS = np.random.default_rng(0).uniform(1, 2, len(EDGES))


def weighted(weights):
    graph = nx.Graph()
    graph.add_weighted_edges_from((u, v, w) for (u, v), w in zip(EDGES, weights))
    return graph


@at(WEIGHTS)
def shortest_paths(weights):
    return sum(nx.single_source_dijkstra_path_length(weighted(weights), 0).values())


@at(WEIGHTS)
def page_rank(weights):
    return nx.pagerank(weighted(weights), tol=1e-12, max_iter=500)[3]


@at(WEIGHTS)
def spectrum(weights):
    return nx.laplacian_spectrum(weighted(weights))[1]
