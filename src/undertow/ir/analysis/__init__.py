"""Facts about a function: what shares memory, and what depends on what."""
