from numpy.testing import assert_allclose

from examples import classify_digits, fit_heat_equation, poisson_network


def test_the_demo_recovers_the_parameters():
    truth, fitted = fit_heat_equation.main()
    assert_allclose(fitted, truth, rtol=0.01)


def test_the_network_recognises_held_out_digits():
    assert classify_digits.main() >= 0.95


def test_the_physics_informed_network_solves_its_equation(tmp_path):
    assert poisson_network.main(tmp_path / "plot.png", steps=200) < 3e-3
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
