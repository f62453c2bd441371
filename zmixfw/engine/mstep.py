"""The M-step for the kernels' parameters."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import TypeAlias

import attrs
import numpy as np

from zmixfw.arrays import Array, Arrays, Index, choose, take
from zmixfw.constraints.restrictions import Restriction
from zmixfw.domains import Chart, Domains
from zmixfw.engine.state import State
from zmixfw.kernels.ascent import Ascent
from zmixfw.kernels.base import Kernel, check_names
from zmixfw.kernels.evaluator import Evaluator
from zmixfw.kernels.probes import couples_kernels, restricts_updates
from zmixfw.kernels.shortcuts import evaluator_for, solver_for
from zmixfw.kernels.surrogates import Surrogate
from zmixfw.survey import Survey

MAX_BACKTRACKS = 12

# One pass over the rows: it sums a function of a block, its kernels and the E-step's responsibilities.
Pass: TypeAlias = Callable[[Callable[[Array, Index, Array], Arrays]], Arrays]


def gain(kernel: Kernel, over_rows: Pass, params: Arrays, base: Arrays) -> Array:
    """(M,): how far each kernel's term of Q, without priors, rises from `base` to `params`."""
    evaluators = evaluator_for(kernel, params), evaluator_for(kernel, base)
    return over_rows(partial(_block_gain, *evaluators))["gain"]


def _block_gain(new: Evaluator, base: Evaluator, X: Array, kernels: Index, resp: Array) -> Arrays:
    change = new(X, kernels)[0] - base(X, kernels)[0]
    return {"gain": np.where(resp > 0, resp * change, 0).sum(axis=1)}


@attrs.frozen(eq=False, slots=False)
class KernelStep:
    """The family updates what no scheme restricts. Each restricted parameter then takes a step of its own."""

    kernel: Kernel
    free_domains: Domains
    frozen: frozenset[str]
    restrictions: Sequence[Restriction]
    survey: Survey
    n_kernels: int

    @cached_property
    def _held(self) -> frozenset[str]:
        return self.frozen - {"weights"} | {restriction.name for restriction in self.restrictions}

    @cached_property
    def unrestricted(self) -> Domains:
        return {name: domain for name, domain in self.free_domains.items() if name not in self._held}

    @cached_property
    def family_restricts(self) -> bool:
        """Whether the family's `update` keeps a constraint of its own, which any other step could break."""
        if (key := ("restricts", self.kernel, self.n_kernels)) not in self.survey.memo:
            solver = solver_for(self.kernel, ())
            is_closed = solver.tags.update_is_safe and not solver.gate()
            self.survey.memo[key] = is_closed and restricts_updates(solver, self.survey, self.n_kernels)
        return bool(self.survey.memo[key])

    @cached_property
    def _solver(self) -> Kernel:
        return solver_for(self.kernel, self._held)

    @cached_property
    def _proposes(self) -> bool:
        """Whether an update that knows nothing of the held parameters must stand in for numerical ascent."""
        return bool(self._held) and not self._solver.tags.update_is_safe and self.family_restricts

    @cached_property
    def solver(self) -> Kernel:
        if not self._proposes:
            return self._solver
        inherited = self.kernel.solver(self._held)
        return inherited if inherited and inherited.tags.update_is_safe else solver_for(self.kernel, ())

    def __call__(self, state: State, over_rows: Pass, step_size: float) -> Arrays:
        old, params = state.point.params, self._updated(state)
        if self._proposes:
            params = params if self._gains(over_rows, params, old).sum() >= 0 else old
        elif not self.solver.tags.update_is_safe or (step_size < 1 and not self.family_restricts):
            params = self._search(over_rows, old, params, step_size)
        for restriction in self.restrictions:
            if restriction.name in self.free_domains:
                params = self._improved(restriction, state, over_rows, params)
        return params

    def projected(self, state: State, over_rows: Pass) -> Arrays:
        """The state's parameters, moved as little as the schemes require."""
        params = state.point.params
        for restriction in self.restrictions:
            surrogate = self._surrogate(restriction, state, params) or self._estimated(
                restriction, state, over_rows, params
            )
            if (values := restriction.projected(surrogate)) is not surrogate.start:
                params = {**params, restriction.name: surrogate.stored(values)}
        return params

    def _surrogate(self, restriction: Restriction, state: State, params: Arrays) -> Surrogate | None:
        statistics = self.solver.carry(state.statistics, state.point.params, params)
        return self.solver.surrogate(params, statistics, restriction.name)

    def _estimated(
        self, restriction: Restriction, state: State, over_rows: Pass, params: Arrays
    ) -> Surrogate:
        """A surrogate from the rows' scores, for a family that gives none."""
        ascent = Ascent(family=self.kernel, frozen=tuple(params.keys() - {restriction.name}))
        statistics = over_rows(partial(_block_statistics, ascent, params))
        surrogate = ascent.scoring_surrogate(params, statistics, restriction.name)
        # In a stream, the rows at hand are only the latest of those that the state stands for.
        return surrogate.damped(min(statistics["rows"].sum() / state.counts.sum(), 1))

    def _improved(self, restriction: Restriction, state: State, over_rows: Pass, params: Arrays) -> Arrays:
        exact = self._surrogate(restriction, state, params)
        surrogate = exact or self._estimated(restriction, state, over_rows, params)

        def changed(values: Array) -> Arrays:
            return {**params, restriction.name: surrogate.stored(values)}

        def loss_on_rows(values: Array) -> float:
            return -float(self._gains(over_rows, changed(values), params).sum())

        rounding = 1e-12 * self.survey.totals.sum()
        return changed(restriction.improved(surrogate, exact.loss if exact else loss_on_rows, rounding))

    def _updated(self, state: State) -> Arrays:
        """The family's update. A kernel that comes out NaN, as an empty one may, keeps its own parameters."""
        old, kernels = state.point.params, np.arange(len(state.counts))
        new, is_finite = self._update(old, state.statistics)
        if is_finite.all():
            return new
        if not (is_live := state.counts.sum(axis=1) > 1e-12 * state.counts.sum()).all():
            # An empty kernel's NaN reaches all the others through a tied parameter.
            kernels = kernels[is_live]
            new, is_finite = self._update(take(old, kernels), take(state.statistics, kernels))
        if not is_finite.any():
            raise ValueError(f"{type(self.kernel).__name__}.update gives NaN or infinity for every kernel.")
        merged = {name: np.array(values) for name, values in old.items()}
        for name, domain in self.unrestricted.items():
            sound = new[name][is_finite]
            merged[name][slice(None) if domain.tied else kernels[is_finite]] = (
                sound[0] if domain.tied else sound
            )
        return merged

    def _update(self, params: Arrays, statistics: Arrays) -> tuple[Arrays, Array]:
        with np.errstate(all="ignore"):
            updated = self.solver.update(params, statistics)
        if updated.keys() != params.keys():
            check_names(self.kernel, updated, "update returned")
        new = {name: updated[name] if name in self.unrestricted else params[name] for name in updated}
        return new, np.logical_and.reduce(
            [np.isfinite(values).reshape(len(values), -1).all(axis=1) for values in new.values()]
        )

    def _gains(self, over_rows: Pass, params: Arrays, base: Arrays) -> Array:
        with np.errstate(all="ignore"):  # a step that overflows is only too long
            by_prior = self.kernel.log_prior(params) - self.kernel.log_prior(base)
            return np.asarray(gain(self.kernel, over_rows, params, base) + by_prior)

    def _search(self, over_rows: Pass, old: Arrays, target: Arrays, step_size: float) -> Arrays:
        """Move each kernel towards `target`, shortening its step until Q plus the prior does not fall."""
        chart = Chart(self.unrestricted, old)
        direction = chart.to_free(target) - chart.origin
        terms = partial(self.kernel.log_density, X=self.survey.X[:4]), self.kernel.log_prior
        are_joined = chart.tied.any() or any(couples_kernels(term, chart) for term in terms)
        best, pending = old, np.ones(len(direction), dtype=bool)
        for _ in range(MAX_BACKTRACKS):
            params = chart.reach(chart.origin + step_size * direction * pending[:, None])
            if params is not None:
                gains = self._gains(over_rows, params, old)
                if are_joined:
                    gains = np.full_like(gains, gains.sum())
                best = choose(pending & (gains >= 0), params, best)
                # A loss as small as rounding means that this kernel has arrived.
                pending &= ~(gains >= -1e-14 * self.survey.totals.sum())
                if not pending.any():
                    break
            step_size /= 3
        return best


def _block_statistics(kernel: Kernel, params: Arrays, X: Array, kernels: Index, resp: Array) -> Arrays:
    return {**kernel.statistics(take(params, kernels), X, resp.T), "rows": resp.sum(axis=1)}
