"""Matrix products in registers, for the sizes at which BLAS spends its time getting ready."""
