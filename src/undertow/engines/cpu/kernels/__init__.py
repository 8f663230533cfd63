"""The loops around a kernel's body: their order, their vectors and their threads."""
