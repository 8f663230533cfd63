"""Records Python's arithmetic on single floats as rows of integers, which one program runs."""
