"""The folder of results, which is written whole or not at all."""

from __future__ import annotations

import os
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from undertow.sphere import plots
from undertow.sphere.checks import InputError
from undertow.sphere.columns import tabulate
from undertow.sphere.fitted import FittedPath
from undertow.sphere.report import PLOT_FORMATS, Report
from undertow.sphere.storage import FILE_NAME, to_json

PLOTS = ("globe", "rate", "coordinates", "site", "loss", "cross_validation")
NAMES = ("path.csv", FILE_NAME, *(f"{plot}.{kind}" for plot in PLOTS for kind in PLOT_FORMATS))


def require_room(folder: Path, overwrite: bool) -> Path:
    """Check that results can go in `folder`. Returns it, or its nearest parent that exists."""
    base = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not base.is_dir():
        raise InputError(
            f"{base} is a file, not a folder.", "choose another folder for the results."
        )
    if not os.access(base, os.W_OK | os.X_OK):
        raise InputError(f"You may not write in {base}.", "choose another folder for the results.")
    earlier = [name for name in NAMES if os.path.lexists(folder / name)]
    if blocking := [name for name in earlier if (folder / name).is_dir()]:
        raise InputError(
            f"{folder / blocking[0]} is a folder.", "move it, or choose another place."
        )
    if earlier and not overwrite:
        raise InputError(
            f"{folder} already holds results: {', '.join(earlier)}.",
            "choose another folder, or replace them with --overwrite (overwrite=True in Python).",
        )
    return base


def save(fit: FittedPath, folder: Path, overwrite: bool, report: Report) -> list[Path]:
    table = tabulate(fit, report.ages(fit.ages), report.site, report.pole)
    if fit.resampled:
        warnings.warn(
            "This fit was saved by an earlier release, whose bands allow only for a95 and are too "
            "narrow. FittedPath its poles again before you publish them.",
            stacklevel=3,
        )
    base = require_room(folder, overwrite)
    with tempfile.TemporaryDirectory(prefix=".unfinished-", dir=base) as name:
        draft = Path(name)
        rows, header = np.column_stack([*table.values()]), ",".join(table)
        np.savetxt(draft / "path.csv", rows, "%.12g", ",", header=header, comments="")
        (draft / FILE_NAME).write_text(to_json(fit), encoding="utf-8")
        plots.draw(fit, draft, report)
        require_room(folder, overwrite)
        # Ctrl-C interrupts only the main thread, which then waits here for the moves to finish.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(_publish, draft, folder).result()


def _publish(draft: Path, folder: Path) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    written = []
    for name in NAMES:
        if (draft / name).exists():
            written.append((draft / name).replace(folder / name))
        else:
            (folder / name).unlink(missing_ok=True)  # it would show an earlier fit
    return written
