"""The problems and contenders of `benchmarks.race_higher`."""
