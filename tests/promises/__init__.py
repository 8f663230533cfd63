"""One file for each of the promises in the README."""
