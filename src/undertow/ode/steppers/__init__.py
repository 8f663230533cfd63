"""The methods, each of which takes one step, and the loop that they share."""
