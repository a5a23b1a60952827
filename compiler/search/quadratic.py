"""The two pieces of linear algebra in sequential quadratic programming, each for many problems at once.

Both follow Nocedal and Wright, Numerical Optimization, 2nd edition. SciPy's SLSQP solves one problem at a time, so it
would call the model once for each start, and importing it takes longer than a whole search.
"""

import numpy as np

from infer.compiler.search.space import Floats

_PIVOTS, _BLOCK_PIVOTS = 12, 4
_RIGID = 1e-11  # Keeps the dual's matrix regular where active constraints are parallel.
_STIFFEST, _FLATTEST = 1e6, 1e3  # They bound the condition number of the Hessian.
_DAMPING = 0.2  # Powell's value.


def best_steps(hessian: Floats, gradient: Floats, normals: Floats, room: Floats, give: Floats) -> tuple[Floats, Floats]:
    """The steps d that minimize g.d + d.B.d / 2 subject to A d <= b, and the constraints' multipliers u.

    H is B^-1, `normals` is A and `room` is b. A constraint yields by its `give` times its multiplier, so a
    problem that has no solution still has a step. The dual is the complementarity problem
    0 <= u, 0 <= (A H A' + give) u + b + A H g, which principal pivoting solves (chapter 16), and d = -H (g + A' u).
    """
    inverse = np.linalg.inv(hessian + np.eye(gradient.shape[1]) / _FLATTEST)
    reach, identity = normals @ inverse, np.eye(room.shape[1])
    matrix = (reach @ normals.mT) * (1 + _RIGID * identity) + identity * (give + _RIGID)[:, None]
    offset = room + np.matvec(reach, gradient)
    is_active = offset < 0
    for pivot in range(_PIVOTS):
        system = np.where(is_active[:, :, None] & is_active[:, None], matrix, identity)
        multipliers = np.linalg.solve(system, (-offset * is_active)[..., None])[..., 0]
        misses = np.where(is_active, multipliers, np.matvec(matrix, multipliers) + offset)
        flips = misses < -_RIGID
        if not flips.any():
            break
        # Exchanging every wrong constraint at once is fast, but can cycle.
        is_active ^= flips if pivot < _BLOCK_PIVOTS else flips & (misses == misses.min(axis=1, keepdims=True))
    multipliers = multipliers.clip(min=0)
    return -np.matvec(inverse, gradient + np.vecmat(multipliers, normals)), multipliers


def updated(hessian: Floats, step: Floats, change: Floats) -> Floats:
    """The Hessian B after a step s that changed the gradient by y, by damped BFGS (procedure 18.2).

        B <- B - (B s)(B s)' / s.B.s + r r' / s.r

    r is y, blended with B s where s.y is too small for B to stay positive definite.
    """
    expected = np.matvec(hessian, step)
    assumed, seen = np.vecdot(step, expected), np.vecdot(step, change)
    with np.errstate(all="ignore"):
        share = np.where(seen < _DAMPING * assumed, (1 - _DAMPING) * assumed / (assumed - seen), 1.0)[:, None]
        change = share * change + (1 - share) * expected
        new = hessian - _square(expected, assumed) + _square(change, np.vecdot(step, change))
    return np.where((np.abs(new) < _STIFFEST).all(axis=(1, 2), keepdims=True), new, hessian)


def _square(vectors: Floats, divisors: Floats) -> Floats:
    return vectors[:, :, None] * vectors[:, None] / divisors[:, None, None]
