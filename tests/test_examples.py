from numpy.testing import assert_allclose

from examples import classify_digits, fit_heat_equation


def test_the_demo_recovers_the_parameters():
    truth, fitted = fit_heat_equation.main()
    assert_allclose(fitted, truth, rtol=0.01)


def test_the_network_recognises_held_out_digits():
    assert classify_digits.main() >= 0.95
