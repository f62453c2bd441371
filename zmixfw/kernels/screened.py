"""A family that sets spikes, sentinels and wild cells aside before another family sees them."""

from collections.abc import Collection, Mapping
from typing import Any, Self

import attrs
import numpy as np

from zmixfw.arrays import Array, Arrays, Index, count_kernels, log
from zmixfw.domains import Domains, Simplex
from zmixfw.kernels.base import Kernel
from zmixfw.kernels.evaluator import Evaluator, Summarise
from zmixfw.kernels.shortcuts import evaluator_for
from zmixfw.kernels.wrapper import Wrapper
from zmixfw.part import check_number
from zmixfw.registry import resolve
from zmixfw.survey import Survey
from zmixfw.survey.findings import Finding, blanked, is_at

SPIKES = "spikes"


class Screened(Wrapper):
    """Wraps a family that takes missing cells. Estimators do this themselves where a table needs it.

    A spike is a point mass, with a chance in each kernel. Sentinels and wild cells have the same chance in
    all kernels, so they favour none. For the wrapped family, all three are missing cells.

    It has that family's parameters and, if there are spikes, "spikes" (M, any): for each column that has
    some, the chance of each and then that of any other value.

    Args:
        family: A name or an instance. Default: "full".
        findings: By column number, a `Finding`. Default: what the training rows show.
        spike_prior: Pseudo-rows for each chance. Default: 0.1, and 1e-6 in a clustering, where more would
            blur a cluster that a spike defines.

    Example:
        >>> from zmixfw import Mixture
        >>> X = np.append(np.zeros(60), np.linspace(2000, 4000, 40))[:, None]
        >>> Mixture(kernel=Screened(family="diagonal")).fit(X).model_.params["spikes"].round(2)
        array([[0.6, 0.4]])
    """

    findings: Any = None
    spike_prior: float | None = None

    @property
    def _findings(self) -> Mapping[int, Finding]:
        return self.findings or {}

    @property
    def _pseudo_rows(self) -> float:
        return self.spike_prior or 0.1

    @property
    def _spiky(self) -> list[tuple[int, Finding, slice]]:
        """Each column with spikes, and its part of the parameter."""
        spiky, start = [], 0
        for column, finding in self._findings.items():
            if finding.spikes:
                spiky.append((column, finding, slice(start, start := start + len(finding.spikes) + 1)))
        return spiky

    @property
    def _sizes(self) -> tuple[int, ...]:
        return tuple(span.stop - span.start for *_, span in self._spiky)

    def _own(self, arrays: Arrays) -> Arrays:
        return {name: values for name, values in arrays.items() if name != SPIKES}

    def _shown(self, X: Array) -> Array:
        return blanked(X, self._findings)

    def _inner(self, survey: Survey) -> Survey:
        """The survey as the wrapped family sees it."""
        findings = survey.findings if self.findings is None else self.findings
        X, touched = blanked(survey.X, findings), [c for c, own in findings.items() if own.sets_cells_aside]
        low, high, missing = survey.low.copy(), survey.high.copy(), survey.missing.copy()
        low[touched], high[touched] = (np.nan_to_num(end.reduce(X[:, touched])) for end in (np.fmin, np.fmax))
        missing[touched] = True
        return attrs.evolve(survey, X=X, low=low, high=high, missing=missing)

    def _outcomes(self, X: Array, plain: Array) -> Array:
        """(outcomes, n): 1 for each cell's spike, or for its having none. `plain` is X blanked."""
        rows = [
            row
            for column, finding, _ in self._spiky
            for row in (*(is_at(X[:, column], v) for v in finding.spikes), ~np.isnan(plain[:, column]))
        ]
        return np.array(rows, dtype=float).reshape(len(rows), len(X))

    def _common_log_density(self, X: Array) -> Array:
        """(n,), the terms that all kernels share. Wild cells have a density that falls as 1/distance²."""
        total = np.zeros(len(X))
        for column, finding in self._findings.items():
            if not (finding.wild or finding.sentinels):
                continue
            cells, (low, high) = X[:, column], finding.fences
            terms = np.log1p(-finding.wild - sum(finding.sentinels.values())) * ~np.isnan(cells)
            for fence, wild in ((low, cells < low), (high, cells > high)):
                if wild.any():
                    for value in finding.spikes:
                        wild &= ~is_at(cells, value)
                    chance = finding.wild / np.isfinite(finding.fences).sum() * abs(fence - finding.middle)
                    terms[wild] = np.log(chance) - 2 * np.log(abs(cells[wild] - finding.middle))
            for value, share in finding.sentinels.items():
                terms[is_at(cells, value)] = np.log(share)
            total += terms
        return total

    def _shares(self, counts: Array) -> Arrays:
        counts = counts + self._pseudo_rows
        parts = [counts[:, span] / counts[:, span].sum(axis=1, keepdims=True) for _, _, span in self._spiky]
        return {SPIKES: np.hstack(parts)} if parts else {}

    def validate(self) -> None:
        if self.spike_prior is not None:
            check_number("spike_prior", self.spike_prior, 0, above=True)
        if not resolve(Kernel, self.family).allows_missing:
            raise ValueError(f"Screened needs a family that takes missing cells; got {self.family!r}.")

    def domains(self) -> Domains:
        return {**self.inner.domains(), **({SPIKES: Simplex(sizes=self._sizes)} if self._sizes else {})}

    def embed(self, survey: Survey) -> Array:
        inner = self._inner(survey)
        return np.hstack([self.inner.embed(inner), 1.5 * self._outcomes(survey.X, inner.X).T])

    def bind(self, survey: Survey, groups: Array) -> Self:
        findings = survey.findings if self.findings is None else self.findings
        family = self.inner.bind(self._inner(survey), groups)
        aside = {column: own for column, own in findings.items() if own.sets_cells_aside}
        prior = self.spike_prior or (1e-6 if len(survey.totals) == 2 else 0.1)
        return self.replace(family=family, findings=aside, spike_prior=prior)

    def solver(self, frozen: Collection[str]) -> Kernel | None:
        return super().solver(frozen)  # this `update` is safe with any of them frozen

    def evaluator(self, params: Arrays) -> Evaluator:
        return _ScreenedPass(self, params)

    def init(self, X: Array, resp: Array) -> Arrays:
        plain = self._shown(X)
        shares = self._shares((self._outcomes(X, plain) @ resp).T)
        if shares:  # a kernel that has only a spike in some column starts there
            at_spikes = blanked(X, {c: attrs.evolve(own, spikes={}) for c, own in self._findings.items()})
            plain, resp = np.vstack([plain, at_spikes]), np.vstack([resp, 1e-6 * resp])
        return {**self.inner.init(plain, resp), **shares}

    def log_density(self, params: Arrays, X: Array) -> Array:
        plain = self._shown(X)
        spikes = self._outcomes(X, plain).T @ _log_chances(params).T + self._common_log_density(X)[:, None]
        densities: Array = self.inner.log_density(self._own(params), plain) + spikes
        return densities

    def statistics(self, params: Arrays, X: Array, resp: Array) -> Arrays:
        plain = self._shown(X)
        return {
            **self.inner.statistics(self._own(params), plain, resp),
            SPIKES: (self._outcomes(X, plain) @ resp).T,
        }

    def update(self, params: Arrays, stats: Arrays) -> Arrays:
        return {**self.inner.update(self._own(params), self._own(stats)), **self._shares(stats[SPIKES])}

    def slopes(self, params: Arrays, stats: Arrays) -> Arrays:
        own = (
            {SPIKES: Simplex(sizes=self._sizes).slopes(params[SPIKES], stats[SPIKES])}
            if SPIKES in params
            else {}
        )
        return {**super().slopes(params, stats), **own}

    def log_prior(self, params: Arrays) -> Array:
        log_prior: Array = self.inner.log_prior(self._own(params)) + self._pseudo_rows * _log_chances(
            params
        ).sum(axis=1)
        return log_prior

    def collapsed(self, params: Arrays, rows: Array) -> Array:
        is_spike = np.any([params[SPIKES][:, span.stop - 1] < 0.01 for *_, span in self._spiky], axis=0)
        return np.asarray(self.inner.collapsed(self._own(params), rows) & ~is_spike)

    def sample(self, params: Arrays, kernels: Array, rng: np.random.Generator) -> Array:
        return self._with_spikes(self.inner.sample(self._own(params), kernels, rng), params, kernels, rng)

    def draw_missing(self, params: Arrays, X: Array, kernels: Array, rng: np.random.Generator) -> Array:
        rows = self.inner.draw_missing(self._own(params), self._shown(X), kernels, rng)
        return self._with_spikes(rows, params, kernels, rng)

    def _with_spikes(self, rows: Array, params: Arrays, kernels: Array, rng: np.random.Generator) -> Array:
        for column, finding, span in self._spiky:
            drawn = (params[SPIKES][:, span].cumsum(axis=1)[kernels] < rng.random((len(rows), 1))).sum(axis=1)
            for place, value in enumerate(finding.spikes):
                rows[drawn == place, column] = value
        return rows

    def impute(self, params: Arrays, X: Array, resp: Array) -> Array:
        plain, own = self._shown(X), self._own(params)
        cells = self.inner.impute(own, plain, resp)
        for column, finding, span in self._spiky:
            if (gaps := np.isnan(X[:, column])).any():
                chances = params[SPIKES][:, span]
                other = resp[gaps] * chances[:, -1]
                share = other.sum(axis=1)
                usual = self.inner.impute(own, plain[gaps], other / share[:, None])[:, column]
                cells[gaps, column] = resp[gaps] @ chances[:, :-1] @ list(finding.spikes) + share * usual
        return cells

    def n_parameters(self, params: Arrays, frozen: Collection[str] = ()) -> int:
        spikes = sum(len(finding.spikes) for finding in self._findings.values()) * (SPIKES not in frozen)
        return self.inner.n_parameters(self._own(params), frozen) + spikes * count_kernels(params)


def _log_chances(params: Arrays) -> Array:
    return log(params[SPIKES].clip(1e-300)) if SPIKES in params else np.empty((count_kernels(params), 0))


class _ScreenedPass(Evaluator):
    kernel: Screened

    def __init__(self, kernel: Screened, params: Arrays) -> None:
        self.kernel, self.inner = kernel, evaluator_for(kernel.inner, kernel._own(params))
        self.log_chances, self.block_rows = _log_chances(params), self.inner.block_rows

    def __call__(self, X: Array, kernels: Index) -> tuple[Array, Summarise]:
        plain = blanked(X, self.kernel._findings)
        outcomes, (densities, summarise) = self.kernel._outcomes(X, plain), self.inner(plain, kernels)
        densities += self.log_chances[kernels] @ outcomes + self.kernel._common_log_density(X)
        return densities, lambda resp: {**summarise(resp), SPIKES: resp @ outcomes.T}

    def finish(self, sums: Arrays) -> Arrays:
        return {**self.inner.finish(self.kernel._own(sums)), SPIKES: sums[SPIKES]}

    def log_prior(self) -> Array:
        log_prior: Array = self.inner.log_prior() + self.kernel._pseudo_rows * self.log_chances.sum(axis=1)
        return log_prior
