"""Taylor mode, and its collapsed form for sums over directions."""
