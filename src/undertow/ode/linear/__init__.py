"""The linear systems that the implicit methods solve: dense, banded or sparse."""
