"""Map projection."""

import numpy as np
import utm

from benchmarks.packages.calls import at


@at([51.2, 7.5])
def project(place):
    east, north, _, _ = utm.from_latlon(place[0], place[1])
    return east + north


@at([np.linspace(50.1, 51, 300), np.linspace(7.1, 8, 300)])
def track_length(track):
    east, north, _, _ = utm.from_latlon(track[0], track[1])
    return np.sum(np.hypot(np.diff(east), np.diff(north)))


@at([395201.3, 5673135.2])
def invert(position):
    return sum(utm.to_latlon(position[0], position[1], 32, "U"))
