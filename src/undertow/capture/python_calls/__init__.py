"""The calls that a program leaves to Python, each of which has its effects once."""
