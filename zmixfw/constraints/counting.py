"""How many parameters a mixture has under a scheme."""

from collections.abc import Collection

from scipy.sparse.csgraph import connected_components

from zmixfw.arrays import Array, Arrays, take
from zmixfw.constraints.base import Constraint
from zmixfw.constraints.restrictions import restrictions_of
from zmixfw.kernels import Kernel
from zmixfw.kernels.gate import SLOPES


def count_free(
    kernel: Kernel, constraint: Constraint, params: Arrays, weights: Array, frozen: Collection[str]
) -> int:
    """Of the kernels and the weights (M, K). Frozen parameters, and kernels with no weight, have none."""
    is_live = weights.sum(axis=1) > 0
    live = take(params, is_live)
    count = unconstrained = kernel.n_parameters(live, frozen)
    for restriction in restrictions_of(constraint, kernel):
        in_family = unconstrained - kernel.n_parameters(live, {*frozen, restriction.name})
        placed = take(params, is_live & (kernel.roles(len(weights)) >= 0))
        count -= max(in_family - restriction.n_free(placed), 0)
    if kernel.gate() and SLOPES not in frozen:
        # Only differences count, among kernels that share a class directly or through others.
        used = weights[is_live] > 0
        count += (len(used) - connected_components(used @ used.T)[0]) * params[SLOPES].shape[1]
    return int(count + (0 if "weights" in frozen else constraint.n_parameters(weights)))
