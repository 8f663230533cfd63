"""The one intermediate representation: typed, structured, with NumPy's memory semantics."""
