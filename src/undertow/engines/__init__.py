"""What runs a function of the IR: NumPy, or machine code."""
