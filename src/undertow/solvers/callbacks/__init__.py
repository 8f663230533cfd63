"""How a solver's callback is run, staged, and held to the effects of a plain call."""
