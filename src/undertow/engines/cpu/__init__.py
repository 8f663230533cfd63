"""Compiles LLVM text for this processor, loads it and calls it."""
