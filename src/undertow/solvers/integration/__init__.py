"""Derivatives of integrals."""
