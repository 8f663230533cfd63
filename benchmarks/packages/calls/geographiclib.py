"""Geodesics on the ellipsoid."""

from geographiclib.geodesic import Geodesic

from benchmarks.packages.calls import at


@at([-41.32, 174.81, 40.96, -5.5])
def inverse(ends):
    return Geodesic.WGS84.Inverse(*ends)["s12"]


@at([-32.06, 115.74, 225.3, 2e6])
def direct(start):
    end = Geodesic.WGS84.Direct(*start)
    return end["lat2"] + end["lon2"]


@at([[10.1, 20.2], [12.3, 24.1], [15.2, 21.7], [13.4, 18.9]])
def area(corners):
    polygon = Geodesic.WGS84.Polygon()
    for latitude, longitude in corners:
        polygon.AddPoint(latitude, longitude)
    return polygon.Compute()[2]
