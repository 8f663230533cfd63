"""Passes from IR to IR: differentiation, and the clean-up around it."""
