"""The poles and the path on an orthographic globe."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Circle
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator

from undertow.sphere.geometry import (
    Array,
    angle_between,
    displaced,
    tangent_axes,
    to_lat_lon,
    to_vectors,
)
from undertow.sphere.result import Fit

COLOURS = ListedColormap(colormaps["viridis"](np.linspace(0, 0.92, 256)))  # less its palest yellow
LABEL: Any = {
    "ha": "center",
    "va": "center",
    "path_effects": [withStroke(linewidth=2.2, foreground="white")],
}


class View:
    """The cap of `radius` degrees about `centre`, north upwards, drawn in the unit circle."""

    def __init__(self, centre: Array, radius: float = 90) -> None:
        self.lat, self.lon = np.round(to_lat_lon(centre), 0 if radius == 90 else 1)
        self.centre, self.radius = to_vectors(self.lat, self.lon), radius
        self.axes = np.column_stack(tangent_axes(self.centre)) / np.sin(np.radians(radius))

    def __call__(self, vectors: Array) -> Array:
        """Positions on the page, which are NaN for what is out of sight."""
        is_seen = vectors @ self.centre >= np.cos(np.radians(self.radius))
        return np.where(is_seen[..., None], vectors @ self.axes, np.nan)


def globe(fit: Fit, age_label: str) -> Figure:
    path = fit.directions()
    everything = np.vstack([path, fit.poles.vectors])
    views = _views(everything)
    figure = Figure(figsize=(1.2 + 4.9 * len(views), 5.6), layout="constrained")
    panels = figure.subplots(1, len(views), squeeze=False)[0]
    ensemble = [member.directions() for member in fit.ensemble[:100]]
    scale = Normalize(*fit.ages[[0, -1]])
    for axes, view in zip(panels, views):
        dots = _poles(axes, view, fit, scale)
        lines = [view(member) for member in ensemble]
        alpha = max(0.15, 1.5 / (len(lines) + 9) ** 0.5)
        axes.add_collection(LineCollection(lines, colors="0.3", lw=0.4, alpha=alpha, zorder=2.2))
        axes.plot(*view(path).T, color="black", lw=1.5, zorder=4)
        _graticule(axes, view, np.vstack([view(everything), _age_marks(axes, view, fit)]))
    figure.colorbar(dots, ax=panels, shrink=0.65, aspect=28).set_label(age_label)
    poles = "Poles" if fit.poles.kappa is None else "Poles, with α₉₅"
    key = [
        Line2D([], [], marker="o", ms=4, ls="", color="0.5", label=poles),
        Line2D([], [], marker="D", ms=4, mfc="white", color="black", lw=1.5, label="Fitted path"),
        *([Line2D([], [], color="0.5", lw=0.6, label="Resampled paths")] if ensemble else []),
    ]
    figure.legend(handles=key, loc="outside lower center", ncols=3)
    return figure


def _views(vectors: Array) -> list[View]:
    """The least that shows them all: a close-up, one hemisphere, or both."""
    centre = vectors.mean(axis=0)
    for step in range(2, 500):  # Badoiu and Clarkson's way to the centre of the smallest cap
        centre = centre + (vectors[np.argmin(vectors @ centre)] - centre) / step
    reach = float(angle_between(vectors, centre).max())
    if reach > 80:
        axis = np.linalg.eigh(vectors.T @ vectors)[1][:, -1]  # which keeps them off the rim
        return [View(side * axis) for side in sorted((1, -1), key=lambda k: -k * axis @ vectors[0])]
    return [View(centre, 90 if reach > 30 else np.ceil(1.4 * reach + 0.2))]


def _degrees(value: float, sides: str) -> str:
    return f"{abs(value):g}°" + ("" if value % 180 == 0 else sides[int(value < 0)])


def _graticule(axes: Any, view: View, taken: Array) -> None:
    def spacing(extent: float) -> float:
        return next((step for step in (0.5, 1, 2, 5, 10, 15) if extent < 3.5 * step), 30)

    lat_step, lon_step = spacing(view.radius), spacing(view.radius / np.cos(np.radians(view.lat)))
    lats, lons = np.arange(-90, 90, lat_step)[1:], np.arange(180, -180, -lon_step)
    # Each line is sampled most finely where the view is.
    sweep = np.sinh(np.linspace(-4, 4, 1601)) / np.sinh(4) * 180
    lines = [to_vectors(np.full_like(sweep, lat), view.lon + sweep) for lat in lats]
    along = np.clip(view.lat + sweep, -90, 90)
    lines += [to_vectors(along, np.full_like(sweep, lon)) for lon in lons]
    axes.add_collection(LineCollection([*map(view, lines)], colors="0.82", lw=0.5, zorder=0))
    axes.add_patch(Circle((0, 0), 1, fill=False, lw=0.9, color="0.2"))

    # A line's label goes between two crossings, where there is most room.
    lat_grid, lon_grid = np.meshgrid(lats, lons, indexing="ij")
    names = ["Equator" if lat == 0 else _degrees(lat, "NS") for lat in lats]
    names += [_degrees(lon, "EW") for lon in lons]
    choices = [
        *to_vectors(lat_grid, lon_grid + lon_step / 2),
        *to_vectors(lat_grid.T - np.sign(view.lat + 1e-9) * lat_step / 2, lon_grid.T),
    ]
    taken = taken[~np.isnan(taken[:, 0])]
    for name, places in zip(names, map(view, choices)):
        if len(places := places[np.linalg.norm(places, axis=1) < 0.92]):
            room = np.linalg.norm(places[:, None] - taken, axis=2).min(axis=1, initial=2)
            if room.max() > 0.09:
                place = places[np.argmax(room)]
                axes.text(*place, name, size=6.5, color="0.4", zorder=1, **LABEL)
                taken = np.vstack([taken, place])

    centre = f"{_degrees(view.lat, 'NS')}, {_degrees(view.lon, 'EW')}"
    caption = "Centred on" if view.radius == 90 else f"Within {view.radius:g}° of"
    axes.text(0, -1.07, f"{caption} {centre}", size=7.5, color="0.3", **LABEL)
    axes.set(xlim=(-1.02, 1.02), ylim=(-1.1, 1.02), aspect="equal")
    axes.set_axis_off()


def _poles(axes: Any, view: View, fit: Fit, scale: Normalize) -> Any:
    poles = fit.poles
    colouring: Any = {"cmap": COLOURS, "norm": scale}
    if poles.kappa is not None:
        a95 = np.minimum(140 / np.sqrt(poles.kappa), 180)
        rims = view(displaced(poles.vectors[:, None], a95[:, None], np.linspace(0, 360, 91)))
        alpha = float(np.clip(60 / len(a95), 0.05, 0.6))
        cones = LineCollection([*rims], array=poles.age, lw=0.5, alpha=alpha, **colouring)
        axes.add_collection(cones)
    style = {"s": 13, "edgecolors": "0.15", "linewidths": 0.25, "zorder": 2.5}
    return axes.scatter(*view(poles.vectors).T, c=poles.age, **colouring, **style)


def _age_marks(axes: Any, view: View, fit: Fit) -> Array:
    """Label round ages and both ends, each on its clearest side. Returns where the labels are."""
    low, high = fit.ages[[0, -1]]
    ticks = np.asarray(MaxNLocator(12, steps=[1, 2, 5, 10]).tick_values(low, high))
    ages = np.concatenate([[low, high], ticks[(low < ticks) & (ticks < high)]])
    path, bearings = view(fit.directions()), np.radians(np.arange(0, 360, 20))
    marks, labels = np.empty((0, 2)), np.empty((0, 2))
    for age, mark in zip(ages, view(fit.directions(ages))):
        if np.isnan(mark[0]) or np.any(np.linalg.norm(marks - mark, axis=1) < 0.06):
            continue
        text = f"{round(age, 3 - int(np.log10(high - low))):.10g}"
        half = np.array([0.02 + 0.017 * len(text), 0.04])
        places = mark + (half + 0.015) * np.column_stack([np.cos(bearings), np.sin(bearings)])
        others = np.vstack([path, labels, labels + half, labels - half])
        room = np.nanmin(np.linalg.norm((places[:, None] - others) / half, axis=2), axis=1)
        marks, labels = np.vstack([marks, mark]), np.vstack([labels, places[np.argmax(room)]])
        axes.plot(*mark, "D", ms=4, mfc="white", mec="black", zorder=5)
        axes.text(*labels[-1], text, size=7.5, weight="bold", zorder=6, **LABEL)
    return labels
