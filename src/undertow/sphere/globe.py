"""The poles and the path on an orthographic globe."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Circle, Patch
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator
from scipy.ndimage import binary_dilation

from undertow.sphere.fitted import FittedPath
from undertow.sphere.geometry import (
    Array,
    angle_between,
    displaced,
    half_turn,
    normalised,
    tangent_axes,
    to_lat_lon,
    to_vectors,
)

COLOURS = ListedColormap(colormaps["viridis"](np.linspace(0, 0.92, 256)))  # less its palest yellow
BAND, BAND_IN_GAP, DASHES = "#d2d2d2", "#ececec", (0, (3, 2))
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

    def beneath(self, across: Array, up: Array) -> Array:
        """The directions at positions on the page. Those beyond the rim have no height."""
        flat = np.stack([across, up], axis=-1) @ self.axes.T * np.sin(np.radians(self.radius)) ** 2
        height = np.sqrt(np.maximum(1 - np.sum(flat**2, axis=-1, keepdims=True), 0))
        return normalised(flat + height * self.centre)


def globe(
    fit: FittedPath, table: dict[str, Array], age_label: str, centre: tuple[float, float] | None
) -> Figure:
    path, in_gap = to_vectors(table["lat"], table["lon"]), table["in_gap"]
    everything, radii = np.vstack([path, fit.poles.vectors]), table.get("radius95")
    views = _views(everything, 0 if radii is None else np.median(radii), centre)
    figure = Figure(figsize=(1.2 + 4.9 * len(views), 5.6), layout="constrained")
    panels = figure.subplots(1, len(views), squeeze=False)[0]
    scale = Normalize(*fit.ages[[0, -1]])
    for axes, view in zip(panels, views):
        dots = _poles(axes, view, fit, scale)
        solid, dashed = split_at_gaps(view(path).T, in_gap)
        axes.plot(*solid, color="black", lw=1.5, zorder=4)
        axes.plot(*dashed, color="black", lw=1.1, ls=DASHES, zorder=4)
        _graticule(axes, view, np.vstack([view(everything), _age_marks(axes, view, fit)]))
        if radii is not None:
            _band(axes, view, path[in_gap], radii[in_gap], BAND_IN_GAP)
            _band(axes, view, path[~in_gap], radii[~in_gap], BAND)
    figure.colorbar(dots, ax=panels, shrink=0.65, aspect=28).set_label(age_label)
    poles = "Poles" if fit.poles.kappa is None else "Poles, with α₉₅"
    key = [
        Line2D([], [], marker="o", ms=4, ls="", color="0.5", label=poles),
        Line2D([], [], marker="D", ms=4, mfc="white", color="black", lw=1.5, label="Fitted path"),
    ]
    if in_gap.any():
        key.append(Line2D([], [], color="black", lw=1.1, ls=DASHES, label="Gap with no poles"))
    if radii is not None:
        key.append(Patch(color=BAND, label=band_name(fit)))
    figure.legend(handles=key, loc="outside lower center", ncols=4, fontsize=8)
    return figure


def split_at_gaps(values: Array, in_gap: Array) -> tuple[Array, Array]:
    """The values outside gaps and those within, with NaN elsewhere. The two lines meet."""
    return np.where(in_gap, np.nan, values), np.where(binary_dilation(in_gap), values, np.nan)


def band_name(fit: FittedPath) -> str:
    return "Band from α₉₅ alone" if fit.resampled else "95% band"


def place_name(lat: float, lon: float) -> str:
    return f"{_degrees(lat, 'NS')}, {_degrees(half_turn(lon), 'EW')}"


def _views(vectors: Array, margin: float, chosen: tuple[float, float] | None) -> list[View]:
    """The least that shows them all: a close-up, one hemisphere, or both."""
    centre = vectors.mean(axis=0)
    for step in range(2, 500):  # Badoiu and Clarkson's way to the centre of the smallest cap
        centre = centre + (vectors[np.argmin(vectors @ centre)] - centre) / step
    if chosen is not None:
        centre = to_vectors(*chosen)
    reach = float(angle_between(vectors, centre).max())
    if chosen is not None and reach > 89:
        return [View(centre), View(-centre)]
    if chosen is None and reach > 80:
        axis = np.linalg.eigh(vectors.T @ vectors)[1][:, -1]  # which keeps them off the rim
        views = [
            View(side * axis) for side in sorted((1, -1), key=lambda k: -k * axis @ vectors[0])
        ]
        return [view for view in views if not np.isnan(view(vectors)).all()]
    radius = np.ceil(1.15 * reach + max(0.25 * reach, margin) + 0.2)
    return [View(centre, 90 if radius > 60 else radius)]


def _band(axes: Any, view: View, path: Array, radii: Array, colour: str) -> None:
    """Shade all that lies within `radii` of the path."""
    across, up = np.meshgrid(*[np.linspace(-1, 1, 301)] * 2)
    least = np.cos(np.radians(radii))
    depth = np.array(
        [(row @ path.T - least).max(1, initial=-1) for row in view.beneath(across, up)]
    )
    if depth.max() > 0:
        shade = axes.contourf(across, up, depth, [0, 3], colors=[colour], zorder=-1)
        shade.set_clip_path(Circle((0, 0), 1, transform=axes.transData))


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
    axes.add_collection(LineCollection([*map(view, lines)], colors="0.72", lw=0.4, zorder=0))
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

    centre = place_name(view.lat, view.lon)
    caption = "Centred on" if view.radius == 90 else f"Within {view.radius:g}° of"
    axes.text(0, -1.07, f"{caption} {centre}", size=7.5, color="0.3", **LABEL)
    axes.set(xlim=(-1.02, 1.02), ylim=(-1.1, 1.02), aspect="equal")
    axes.set_axis_off()


def _poles(axes: Any, view: View, fit: FittedPath, scale: Normalize) -> Any:
    poles = fit.poles
    colouring: Any = {"cmap": COLOURS, "norm": scale}
    if poles.kappa is not None:
        a95 = np.minimum(140 / np.sqrt(poles.kappa), 180)
        rims = view(displaced(poles.vectors[:, None], a95[:, None], np.linspace(0, 360, 91)))
        alpha = float(np.clip(45 / len(a95), 0.05, 0.6))
        cones = LineCollection([*rims], array=poles.age, lw=0.5, alpha=alpha, **colouring)
        axes.add_collection(cones)
    style = {"s": 13, "edgecolors": "0.15", "linewidths": 0.25, "zorder": 2.5}
    return axes.scatter(*view(poles.vectors).T, c=poles.age, **colouring, **style)


def _age_marks(axes: Any, view: View, fit: FittedPath) -> Array:
    """Label round ages and both ends, each on its clearest side. Returns where the labels are."""
    low, high = fit.ages[[0, -1]]
    ticks = np.asarray(MaxNLocator(12, steps=[1, 2, 5, 10]).tick_values(low, high))
    ages = np.concatenate([[low, high], ticks[(low < ticks) & (ticks < high)]])
    marks, path = view(fit.directions(ages)), view(fit.directions())
    is_seen, path = ~np.isnan(marks[:, 0]), path[~np.isnan(path[:, 0])]
    bearings, leads = np.meshgrid(np.radians(np.arange(0, 360, 15)), 0.018 + 0.045 * np.arange(7))
    outwards = np.column_stack([np.cos(bearings).ravel(), np.sin(bearings).ravel()])
    leads, labels, halves = leads.reshape(-1, 1), np.empty((0, 2)), np.empty((0, 2))
    for age, mark in zip(ages[is_seen], marks[is_seen]):
        text = f"{round(age, 3 - int(np.log10(high - low))):.10g}"
        half = np.array([0.008 + 0.017 * len(text), 0.028])
        places = mark + (half + leads) * outwards
        # Distances between boxes. A crowded label moves out, on a line that leads back to its mark.
        clear = np.max(np.abs(places[:, None] - path) - half, axis=2).min(axis=1, initial=0.03)
        apart = np.max(np.abs(places[:, None] - labels) - half - halves, axis=2)
        is_blocked = (apart.min(axis=1, initial=1) < 0) | np.any(
            np.abs(places) + half > 1.02, axis=1
        )
        best = np.argmax(8 * clear + 0.5 * (clear > 0.008) - leads[:, 0] * 3 - 9 * is_blocked)
        labels, halves = np.vstack([labels, places[best]]), np.vstack([halves, half])
        if best >= bearings.shape[1] or np.sum(np.linalg.norm(marks - mark, axis=1) < 0.08) > 1:
            tip = mark + leads[best] * outwards[best]
            axes.plot(*np.transpose([mark, tip]), color="black", lw=0.5, zorder=4.5)
        axes.plot(*mark, "D", ms=4, mfc="white", mec="black", zorder=5)
        axes.text(*places[best], text, size=7.5, weight="bold", zorder=6, **LABEL)
    return labels
