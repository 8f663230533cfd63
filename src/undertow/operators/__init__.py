"""The public operators, and the machinery that finds, compiles and runs a program for a call."""
