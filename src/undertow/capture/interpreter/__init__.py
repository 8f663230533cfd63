"""Carries out the calls, reads, writes and operators of rewritten code."""
