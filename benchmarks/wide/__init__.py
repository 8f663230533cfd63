"""Workloads that each use another kind of feature. `race --dir wide` runs them."""
