"""The quick ways for a concrete trace to record: rows for single floats, templates for arrays."""
