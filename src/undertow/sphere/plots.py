"""The figures. They are made without pyplot, so they need no display and leave no state."""

from __future__ import annotations

import textwrap
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import Formatter, MaxNLocator

from undertow.sphere.columns import Site, tabulate
from undertow.sphere.fitted import CrossValidation, FittedPath
from undertow.sphere.geometry import Array, half_turn
from undertow.sphere.globe import band_name, globe, place_name, split_at_gaps
from undertow.sphere.report import Report

BLUE, ORANGE, GREEN, PINK = "#0072B2", "#D55E00", "#009E73", "#CC79A7"  # safe for colour blindness
STAGES = {"Pretraining": GREEN, "Adam": ORANGE, "Joining segments": PINK, "L-BFGS": BLUE}
DURATIONS = {"Ga": "Gyr", "Ma": "Myr", "ka": "kyr"}
COORDINATES = {"lat": "Latitude (°N)", "lon": "Longitude (°E)"}
FIELD = {"palaeolat": "Palaeolatitude (°N)", "declination": "Declination (°)"}
STYLE: Any = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "savefig.dpi": 300,
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    # A title with $ or _ in it is text, not a formula.
    "text.parse_math": False,
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
}
SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def draw(fit: FittedPath, folder: Path, report: Report) -> None:
    site, age_label = Site.of(fit, report.site, report.pole), f"Age ({report.age_unit})"
    table = tabulate(fit, fit.ages, report.site, report.pole)
    with matplotlib.rc_context(STYLE):
        figures = {
            "globe": globe(fit, table, age_label, report.centre),
            "rate": _speed(fit, table, report),
            "coordinates": _angles(fit, table, age_label, COORDINATES),
            "loss": _loss(fit),
        }
        if site:
            figures["site"] = _angles(fit, table, age_label, FIELD)
            caption = (
                f"Site at {place_name(site.lat, site.lon)}, from the path of the {site.pole} pole"
            )
            figures["site"].axes[0].set_title(caption, size=9)
        if fit.cross_validation:
            figures["cross_validation"] = _cross_validation(fit.cross_validation)
        for name, figure in figures.items():
            if report.title:
                figure.suptitle(textwrap.fill(report.title, 64))
            figure.savefig(folder / f"{name}.{report.plot_format}")


def _chart(xlabel: str, ylabel: str) -> tuple[Figure, Any]:
    figure = Figure(figsize=(6, 3.6), layout="constrained")
    return figure, figure.add_subplot(xlabel=xlabel, ylabel=ylabel)


def _logarithmic(axes: Any, which: str) -> None:
    """A logarithmic axis with plain labels, since the usual ones are formulas."""
    axes.set(**{f"{which}scale": "log"})
    axis = getattr(axes, f"{which}axis")
    decades = np.log10(axis.get_view_interval()[1] / axis.get_view_interval()[0])
    axis.set_minor_formatter("")
    if decades < 2.5:
        axis.set_major_locator(matplotlib.ticker.LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter("{x:g}")
    else:
        axis.set_major_formatter(
            lambda x, _: "10" + f"{round(np.log10(x))}".translate(SUPERSCRIPTS)
        )


def _curve(axes: Any, fit: FittedPath, table: dict[str, Array], name: str, shift: Any = 0) -> None:
    """A column against age, with its band. Both are fainter where there are no poles."""
    ages = table["age"]
    solid, dashed = split_at_gaps(table[name] + shift, table["in_gap"])
    axes.plot(ages, solid, color=BLUE, lw=1.6, label="Fitted path", zorder=3)
    if table["in_gap"].any():
        axes.plot(ages, dashed, color=BLUE, lw=1.2, ls=(0, (3, 2)), label="Gap with no poles")
    if f"{name}_low" in table:
        lows, highs = (
            split_at_gaps(table[f"{name}_{end}"] + shift, table["in_gap"])
            for end in ("low", "high")
        )
        for low, high, alpha, label in zip(lows, highs, (0.25, 0.12), (band_name(fit), None)):
            axes.fill_between(ages, low, high, color=BLUE, alpha=alpha, lw=0, label=label)
    axes.set_xlim(ages[[0, -1]])


def _key(figure: Figure, axes: Any) -> None:
    handles, labels = axes.get_legend_handles_labels()
    columns = len(labels) if len(labels) <= 4 else 3
    figure.legend(handles, labels, loc="outside lower center", ncols=columns, fontsize=8)


def _speed(fit: FittedPath, table: dict[str, Array], report: Report) -> Figure:
    unit = report.age_unit
    per = "yr" if unit.lower().startswith("years") else DURATIONS.get(unit, unit)
    figure, axes = _chart(f"Age ({unit})", f"Speed along the path (°/{per})")
    _curve(axes, fit, table, "path_speed")
    if report.true_rate is not None:
        axes.plot(fit.ages, table["rate"], color=ORANGE, lw=0.8, label="Fitted |L|", zorder=4)
        axes.plot(
            fit.ages, report.true_rate, color="black", lw=1, ls=":", label="True |L|", zorder=4
        )
        axes.set_ylabel(f"Angular speed (°/{per})")
    top = axes.get_ylim()[1]
    # The poles' ages get a strip of their own, below zero.
    marks = np.full(len(fit.poles.age), -0.025 * top)
    axes.plot(fit.poles.age, marks, "|", color="0.3", ms=5, mew=0.5, label="Pole ages")
    axes.set_ylim(-0.05 * top, top)
    _key(figure, axes)
    return figure


def _angles(
    fit: FittedPath, table: dict[str, Array], age_label: str, labels: dict[str, str]
) -> Figure:
    """A latitude above an azimuth. The azimuth runs on past 180°, so that it does not jump."""
    figure = Figure(figsize=(6, 5.2), layout="constrained")
    upper, lower = figure.subplots(2, sharex=True)
    latitude, azimuth = labels
    turns = np.unwrap(table[azimuth], period=360) - table[azimuth]
    _curve(upper, fit, table, latitude)
    _curve(lower, fit, table, azimuth, turns)
    wrapped = half_turn if labels is COORDINATES else lambda angle: angle % 360
    if labels is COORDINATES:
        poles, style = fit.poles, {"color": "0.25", "ms": 2.5, "mew": 0, "clip_on": False}
        nearby = np.interp(poles.age, table["age"], table["lon"] + turns)
        upper.plot(poles.age, poles.lat, "o", label="Poles", **style)
        lower.plot(poles.age, nearby + half_turn(poles.lon - nearby), "o", **style)
    elif upper.get_ylim()[0] < 0 < upper.get_ylim()[1]:
        upper.axhline(0, color="0.6", lw=0.5, zorder=0)
    upper.set(ylabel=labels[latitude], ylim=np.clip(upper.get_ylim(), -90, 90))
    lower.set(ylabel=labels[azimuth], xlabel=age_label)
    for axes in upper, lower:
        is_wide = np.ptp(axes.get_ylim()) > 80
        axes.yaxis.set_major_locator(MaxNLocator(7, steps=[3, 6, 9] if is_wide else [1, 2, 5]))
    lower.yaxis.set_major_formatter(lambda y, _: Formatter.fix_minus(f"{wrapped(round(y, 9)):g}"))
    figure.align_ylabels()
    _key(figure, upper)
    return figure


def _loss(fit: FittedPath) -> Figure:
    figure, axes = _chart("Step", "Loss")
    done, lines = 0, {}
    for name, losses in fit.history:
        (lines[name],) = axes.plot(done + 1 + np.arange(len(losses)), losses, color=STAGES[name])
        done += len(losses)
    if fit.history and not fit.settings.logarithmic:
        _logarithmic(axes, "y")
    axes.set_xlim(left=0)
    axes.legend(lines.values(), lines, title=f"Final loss {fit.loss:.4g}", loc="upper right")
    return figure


def _cross_validation(validation: CrossValidation) -> Figure:
    figure, axes = _chart("Penalty weight λ", "Loss on held-out poles")
    weights, scores = validation
    folds = axes.plot(weights, scores.T, color="0.7", lw=0.7)
    folds[0].set_label("Single folds")
    error = scores.std(axis=0, ddof=1) / np.sqrt(len(scores))
    style = {"color": BLUE, "marker": "o", "ms": 4, "capsize": 2, "zorder": 3}
    axes.errorbar(weights, scores.mean(axis=0), error, label="Mean ± standard error", **style)
    axes.axvline(validation.best, color=ORANGE, ls="--", lw=1, label=f"Chosen: {validation.best:g}")
    _logarithmic(axes, "x")
    if scores.max() > 10 * scores.min():
        _logarithmic(axes, "y")
    figure.legend(loc="outside lower center", ncols=3)
    return figure
