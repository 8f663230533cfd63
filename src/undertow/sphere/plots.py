"""The figures. They are made without pyplot, so they need no display and leave no state."""

from __future__ import annotations

import textwrap
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from undertow.sphere.globe import globe
from undertow.sphere.result import CrossValidation, Fit

BLUE, ORANGE, GREEN, PINK = "#0072B2", "#D55E00", "#009E73", "#CC79A7"  # safe for colour blindness
STAGES = {"Pretraining": GREEN, "Adam": ORANGE, "Joining segments": PINK, "L-BFGS": BLUE}
DURATIONS = {"Ga": "Gyr", "Ma": "Myr", "ka": "kyr"}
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


def draw(
    fit: Fit, folder: Path, kind: str, title: str, age_unit: str, true_rate: ArrayLike | None
) -> None:
    with matplotlib.rc_context(STYLE):
        figures = {
            "globe": globe(fit, f"Age ({age_unit})"),
            "rate": _rate(fit, age_unit, true_rate),
            "loss": _loss(fit),
        }
        if fit.cross_validation:
            figures["cross_validation"] = _cross_validation(fit.cross_validation)
        for name, figure in figures.items():
            if title:
                figure.suptitle(textwrap.fill(title, 64))
            figure.savefig(folder / f"{name}.{kind}")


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


def _rate(fit: Fit, age_unit: str, true_rate: ArrayLike | None) -> Figure:
    per = DURATIONS.get(age_unit, age_unit)
    figure, axes = _chart(f"Age ({age_unit})", f"Angular speed (°/{per})")
    table, ages = fit.table, fit.ages
    axes.plot(ages, table["rate"], color=BLUE, lw=1.8, label="Rotation rate |L|", zorder=3)
    if "rate_low" in table:
        band = table["rate_low"], table["rate_high"]
        axes.fill_between(ages, *band, color=BLUE, alpha=0.2, lw=0, label="95% of resamples")
    axes.plot(
        ages,
        table["path_speed"],
        color=ORANGE,
        lw=1.1,
        ls="--",
        label="Speed along the path",
        zorder=4,
    )
    if true_rate is not None:
        axes.plot(ages, true_rate, color="black", lw=1, ls=":", label="True |L|")
    on_axis = {"transform": axes.get_xaxis_transform(), "color": "0.4", "ms": 5, "mew": 0.5}
    axes.plot(fit.poles.age, np.full(len(fit.poles.age), 0.018), "|", label="Pole ages", **on_axis)
    axes.set(xlim=ages[[0, -1]], ylim=(0, 1.05 * axes.get_ylim()[1]))
    figure.legend(
        loc="outside lower center",
        ncols=3 if true_rate is not None else 4,
        fontsize=8,
        columnspacing=1.2,
    )
    return figure


def _loss(fit: Fit) -> Figure:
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
