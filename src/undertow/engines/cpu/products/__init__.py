"""Matrix products and triangular solves, at the sizes where BLAS spends its time getting ready."""
