"""The calls that a program leaves to Python, each of which has its effects once.

A `PythonCall` gets its arguments from a `Marshaller`, and its results are held to a `Signature`.
One that has effects goes through the `Log`.
"""
