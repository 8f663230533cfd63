"""Initial value problems behind SciPy's interface, with a choice of adjoints.

The solvers are plain NumPy. Capture stages them together with the right-hand side, as it would a
user's code, so one solve is one compiled function.
"""

from undertow.dialects import Dialect

__dialect__ = Dialect.QUIET


from undertow.errors import SolveError
from undertow.ode.ivp import solve_ivp

__all__ = ["SolveError", "solve_ivp"]
