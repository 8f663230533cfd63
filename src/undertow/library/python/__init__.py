"""The builtins, the operators and the standard library."""
