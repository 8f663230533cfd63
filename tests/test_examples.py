import numpy as np
from numpy.testing import assert_allclose
from statsmodels.base.model import GenericLikelihoodModel

from examples import classify_digits, fit_censored_regression, fit_heat_equation, poisson_network


def test_the_demo_recovers_the_parameters():
    truth, fitted = fit_heat_equation.main()
    assert_allclose(fitted, truth, rtol=0.01)


def test_the_network_recognises_held_out_digits():
    assert classify_digits.main() >= 0.95


def test_the_physics_informed_network_solves_its_equation(tmp_path):
    assert poisson_network.main(tmp_path / "plot.png", steps=200) < 3e-3
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_the_censored_regression_agrees_with_statsmodels():
    table, frame = fit_censored_regression.main(), fit_censored_regression.trial()

    class Model(GenericLikelihoodModel):
        def loglike(self, params):
            return -fit_censored_regression.misfit(params, frame)

    model = Model(frame["days"], np.eye(len(frame), 4))
    theirs = model.fit(table["truth"].to_numpy(), method="newton", disp=False)
    assert_allclose(table["estimate"], theirs.params, rtol=1e-6)
    assert_allclose(table["error"], theirs.bse, rtol=1e-4)
    assert (abs(table["estimate"] - table["truth"]) < 3 * table["error"]).all()
