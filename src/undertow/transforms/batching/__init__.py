"""One function for many lanes: the work behind `vmap`, Jacobians and Laplacians."""
