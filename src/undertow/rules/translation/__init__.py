"""Traces a pure function of JAX or PyTorch once, and compiles it if its operations are known."""
