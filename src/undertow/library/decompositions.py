"""The factorisations of `numpy.linalg`."""
