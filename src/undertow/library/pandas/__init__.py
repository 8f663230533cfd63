"""Series and DataFrames: arrays of numbers, with labels."""
