"""One module for each package. Each call returns a number, and is differentiated by its first
argument."""

import numpy as np


def at(x, *rest):
    """Marks a call, and gives its arguments."""

    def mark(function):
        function.arguments = np.array(x, float), *rest
        return function

    return mark
