"""The comparisons and roundings at which a function changes from one formula to another."""
