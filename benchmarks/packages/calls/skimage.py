"""Image processing."""

import numpy as np
from skimage import color, filters, metrics

from benchmarks.packages.calls import at

IMAGE = np.random.default_rng(0).uniform(0.1, 0.9, (64, 64, 3))


@at(IMAGE[..., 0])
def similarity(image):
    return metrics.structural_similarity(image, IMAGE[..., 1], data_range=1.0)


@at(IMAGE[..., 0])
def edges(image):
    return np.sum(filters.sobel(filters.gaussian(image, sigma=1.5)))


@at(IMAGE)
def lightness(image):
    return np.mean(color.rgb2lab(image) ** 2)
