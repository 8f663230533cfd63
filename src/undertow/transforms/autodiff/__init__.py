"""Forward mode, and reverse mode as its transpose."""
