from numpy.testing import assert_allclose

from examples import fit_heat_equation


def test_the_demo_recovers_the_parameters():
    truth, fitted = fit_heat_equation.main()
    assert_allclose(fitted, truth, rtol=0.01)
