"""Series and DataFrames. pandas works out the labels and positions, and only numbers are traced."""
