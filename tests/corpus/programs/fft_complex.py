"""Real inputs and a real result, with complex numbers in between."""

import cmath

import numpy as np

from tests.corpus.programs import normal, positive, program, size


@program(lambda rng: (normal(rng, 3, 4),))
def one_sided_power(image):
    spectrum = np.fft.fft2(image)
    return np.sum(np.abs(spectrum[:2, 1:3]) ** 2) + spectrum[1, 1].imag


@program(lambda rng: (normal(rng, size(rng)), positive(rng)), (0, 1))
def spectral_diffusion(u, nu):
    n = len(u)
    k = 2 * np.pi * np.fft.rfftfreq(n)
    u_hat = np.fft.rfft(u)
    u_hat *= np.exp(-0.1 * nu * k**2 + 0.3j * k)
    return np.sum(np.fft.irfft(u_hat, n) ** 3)


@program(lambda rng: (normal(rng, 5),))
def padded_autocorrelation(x):
    F = np.fft.fft(x, n=16, norm="ortho")
    acf = np.fft.fftshift(np.fft.ifft(F * F.conj()).real)
    return acf[9] / acf[8]


@program(lambda rng: (positive(rng), positive(rng), positive(rng)), (0, 1, 2))
def rlc_impedance(R, L, C):
    omega = np.logspace(-0.5, 0.5, 4)
    Z = R + 1j * omega * L + 1 / (1j * omega * C)
    return np.sum(np.log(np.abs(Z)) + np.angle(Z) ** 2)


@program(lambda rng: (positive(rng), positive(rng)), (0, 1))
def fresnel_with_cmath(n, kappa):
    index = complex(n, kappa)
    root = cmath.sqrt(index**2 - 0.25)
    r = (0.866 - root) / (0.866 + root)
    return abs(r) ** 2 + (r * cmath.exp(1j * n)).real


@program(lambda rng: (normal(rng, 3),))
def qubit_rotations(angles):
    psi = np.zeros(2, dtype=complex)
    psi[0] = 1
    for a in angles:
        gate = np.array([[np.cos(a), -1j * np.sin(a)], [-1j * np.sin(a), np.cos(a)]])
        psi = gate @ psi
        psi[1] *= np.exp(0.5j * a)
    return np.vdot(psi, np.diag([1, -1]) @ psi).real


@program(lambda rng: (normal(rng, 4), normal(rng, 4)), (0, 1))
def writes_to_real_and_imag(a, b):
    z = np.empty(4, dtype=np.complex128)
    z.real = a
    z.imag[:] = b * a
    return np.sum(np.real(z**2 * np.conj(z[::-1])))
