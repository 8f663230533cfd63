"""Writes a function as LLVM text."""
