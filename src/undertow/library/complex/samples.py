"""Complex data for the overlays' cases, away from every branch cut."""

import numpy as np

from undertow.library import samples

NUMBER = 0.62 - 0.37j
REALS = samples.RISING
VECTOR = samples.VECTOR + 1j * samples.OTHER
OTHER = samples.OTHER - 1j * samples.RISING
MATRIX = samples.MATRIX + 1j * samples.MATRIX[::-1] ** 2
SQUARE = samples.SQUARE + 0.4j * samples.SQUARE.T[::-1]
CUBE = samples.CUBE + 1j * np.cos(3 * samples.CUBE)
