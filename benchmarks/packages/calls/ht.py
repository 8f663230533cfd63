"""Heat transfer."""

import ht
import numpy as np

from benchmarks.packages.calls import at


@at([5.2, 1.45, 3041.0])
def exchanger(p):
    found = ht.effectiveness_NTU_method(
        mh=p[0], mc=p[1], Cph=1860.0, Cpc=1900.0, subtype="crossflow, mixed Cmax",
        Tci=15.0, Thi=130.0, UA=p[2],
    )  # fmt: skip
    return found["Q"]


@at([3.2, 1e-3], np.geomspace(1e4, 1e6, 30))
def convection(p, reynolds):
    return sum(ht.Nu_conv_internal(Re=x, Pr=p[0], eD=p[1]) for x in reynolds)


@at([0.0054, 0.05])
def insulated_pipe(thicknesses):
    found = ht.cylindrical_heat_transfer(
        Ti=453.15, To=301.15, hi=1e4, ho=22.7, Di=0.078, ts=list(thicknesses), ks=[56.0, 0.06]
    )
    return found["Q"]
