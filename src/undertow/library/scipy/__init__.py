"""SciPy as overlays. Each module is imported once the program has imported its subpackage."""
