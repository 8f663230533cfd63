"""fit.json: a fit as plain JSON, from which no code is run on loading."""

from __future__ import annotations

import dataclasses
import json
import os
from pathlib import Path
from typing import Any

import numpy as np

import undertow as ut
from undertow.sphere.checks import InputError
from undertow.sphere.fitted import CrossValidation, FittedPath
from undertow.sphere.model import Parameters
from undertow.sphere.penalties import Penalty
from undertow.sphere.poles import Poles
from undertow.sphere.posterior import Paths
from undertow.sphere.regressors import Network, Regressor, Spline
from undertow.sphere.settings import Settings
from undertow.sphere.training import Stage

FORMAT, VERSION, FILE_NAME = "undertow-sphere", 2, "fit.json"
REGRESSORS: dict[str, Any] = {"network": Network, "spline": Spline}


def to_json(fit: FittedPath) -> str:
    settings, validation = fit.settings, fit.cross_validation
    kind = next((k for k, cls in REGRESSORS.items() if type(settings.regressor) is cls), "custom")
    shape = {} if kind == "custom" else _fields(settings.regressor)
    document = {
        "format": FORMAT,
        "version": VERSION,
        "settings": {
            **_fields(settings),
            "regressor": {"kind": kind, **shape},
            "penalties": [_fields(penalty) for penalty in settings.penalties],
            "vjp": settings.vjp if isinstance(settings.vjp, str) else repr(settings.vjp),
        },
        "loss": fit.loss,
        "terms": fit.terms,
        "parameters": _flat(fit.parameters),
        "resampled": [_flat(parameters) for parameters in fit.resampled],
        "draws": fit.draws and _fields(fit.draws),
        "inferred_kappa": fit.inferred_kappa,
        "cross_validation": validation and validation._asdict(),
        "poles": _fields(fit.poles),
        "history": [stage._asdict() for stage in fit.history],
    }
    return json.dumps(document, separators=(",", ":"), default=lambda array: array.tolist()) + "\n"


def read(path: str | os.PathLike[str], regressor: Regressor | None) -> FittedPath:
    file = Path(path, FILE_NAME) if Path(path).is_dir() else Path(path)
    try:
        document = json.loads(file.read_bytes())
        if document["format"] != FORMAT:
            raise ValueError(f"its format is {document['format']!r}")
        if document["version"] not in (1, VERSION):
            raise InputError(
                f"{file} has format version {document['version']}, and this undertow reads "
                f"versions up to {VERSION}.",
                "upgrade undertow.",
            )
        if document["version"] == 1:
            document |= {"draws": None, "inferred_kappa": None}
            document["settings"] |= {"polarity": "keep", "spin_weight": 0.0}
        return _from_document(document, regressor)
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(
            f"{file} is damaged, or is not a saved fit ({type(error).__name__}: {error}).",
            f"load the {FILE_NAME} that undertow-sphere wrote, unedited.",
        ) from None


def _from_document(document: dict[str, Any], regressor: Regressor | None) -> FittedPath:
    saved = document["settings"]
    if (kind := saved["regressor"].pop("kind")) != "custom":
        regressor = REGRESSORS[kind](**saved["regressor"])
    if regressor is None:
        raise InputError(
            "This fit used a regressor of your own, whose code is not saved.",
            "pass it again, as load(path, regressor=...).",
        )
    penalties = [Penalty(**penalty) for penalty in saved["penalties"]]
    example, unravel = ut.ravel(regressor.initial(np.random.default_rng(0)))

    def parameters(flat: dict[str, Any]) -> Parameters:
        theta = np.array(flat["theta"], dtype=float).reshape(example.shape)
        return Parameters(unravel(theta), np.array(flat["start"], dtype=float).reshape(1, 3))

    validation, draws = document["cross_validation"], document["draws"]
    return FittedPath(
        Poles(**_arrays(document["poles"])),
        Settings(**{**saved, "regressor": regressor, "penalties": penalties}),
        parameters(document["parameters"]),
        document["loss"],
        tuple(document["terms"]),
        tuple(Stage(stage["name"], np.array(stage["losses"])) for stage in document["history"]),
        validation and CrossValidation(**_arrays(validation)),
        tuple(map(parameters, document["resampled"])),
        draws and Paths(**_arrays(draws)),
        document["inferred_kappa"] and np.array(document["inferred_kappa"]),
    )


def _fields(value: Any) -> dict[str, Any]:
    return {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.init}


def _flat(parameters: Parameters) -> dict[str, Any]:
    return {"start": parameters.starts[0], "theta": ut.ravel(parameters.regressor)[0]}


def _arrays(lists: dict[str, Any]) -> dict[str, Any]:
    return {name: values and np.array(values) for name, values in lists.items()}
