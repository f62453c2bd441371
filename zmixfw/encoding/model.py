"""A mixture of encoded rows that answers in the user's units."""

from functools import cached_property, partial
from typing import Any

import attrs
import numpy as np
from scipy.special import logsumexp

from zmixfw.arrays import Array, log
from zmixfw.encoding.draws import Sampler
from zmixfw.encoding.expectations import expected_cells
from zmixfw.encoding.finding import Finding
from zmixfw.encoding.intervals import Margins
from zmixfw.encoding.table import Encoding
from zmixfw.kernels import Support
from zmixfw.kernels.contaminated import WILD, Contaminated
from zmixfw.model import MixtureModel

MARGIN_CELLS = 2**20  # drawn to estimate the kernels' margins


class EncodedModel(MixtureModel):
    """The `MixtureModel` of a fitted estimator. Its kernels describe Z, and its methods take and give X.

    Example:
        >>> from zmixfw import Mixture
        >>> model = Mixture().fit([[0], [1], [1], [1]] * 10).model_
        >>> np.exp(model.log_density([[0], [1]])).sum().round(2)
        np.float64(1.0)
    """

    encoding: Encoding

    @classmethod
    def of(cls, model: MixtureModel, encoding: Encoding, **changes: Any) -> "EncodedModel":
        encoded = cls(**{**model.fields(), **changes})
        vars(encoded)["encoding"] = encoding
        return encoded

    def __reduce__(self) -> tuple[Any, ...]:
        return *super().__reduce__(), {"encoding": self.encoding}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    @property
    def supports(self) -> list[Support]:
        """The family's support in each of the user's columns."""
        n_columns = self.encoding.n_columns
        return self.kernel.supports(n_columns + len(self.encoding.spiked))[:n_columns]

    @cached_property
    def findings(self) -> dict[int, Finding]:
        """By place, the columns of which there is something to say."""
        findings = {
            c: found for c, found in self.encoding.findings.items() if found.is_discrete or found.is_notable
        }
        if isinstance(kernel := self.kernel, Contaminated):
            for column in np.flatnonzero(kernel.shares.any(axis=0)).tolist():
                finding, shares = self.encoding.findings.get(column, Finding()), kernel.shares[:, column]
                low, high = np.where(shares, finding.unmapped(kernel.fences[:, column]), [-np.inf, np.inf])
                findings[column] = attrs.evolve(
                    finding, fences=(float(low), float(high)), wild=float(shares.sum())
                )
        return dict(sorted(findings.items()))

    @cached_property
    def without_wild_cells(self) -> "EncodedModel":
        if not isinstance(self.kernel, Contaminated):
            return self
        params = {name: values for name, values in self.params.items() if name != WILD}
        return self.of(self, self.encoding, kernel=self.kernel.uncontaminated(), params=params)

    @cached_property
    def _margins(self) -> Margins | None:
        """From draws, so that it serves any family. None if no value stands for an interval."""
        model, encoding = self.without_wild_cells, self.encoding
        if not encoding.discrete:
            return None
        size = int(np.clip(MARGIN_CELLS // (encoding.n_columns * self.n_kernels), 32, 4096))
        kernels = np.tile(np.arange(self.n_kernels), size)
        try:
            draws = model.kernel.sample(model.params, kernels, np.random.default_rng(0))
        except NotImplementedError:
            return None
        draws = draws.reshape(size, self.n_kernels, -1)
        log_density = partial(model.kernel.log_density, model.params)
        return Margins(encoding, draws, log_density if model.kernel.tags.allows_missing else None)

    def _encoded(self, block: Array) -> Array:
        return self.encoding.encode(block)

    def log_density(self, X: Any, labels: Array | None = None) -> Array:
        encoding, margins = self.encoding, self._margins

        def read(resp: Array, log_density: Array, block: Array) -> Array:
            log_density = log_density + encoding.log_jacobian(block)
            if margins:
                log_density += logsumexp(log(resp) + margins.log_corrections(block), axis=0)
            return log_density

        return self._by_block(X, labels, read)

    def expected_cells(self, X: Array, resp: Array) -> Array:
        encoding = self.encoding
        expected = expected_cells(encoding, self.kernel, self.params, X, resp)
        low, high = np.array(encoding.ends)
        for column in encoding.spiked:
            spikes = encoding.findings[column].spikes
            low[column], high[column] = min(low[column], *spikes), max(high[column], *spikes)
        if not (is_beyond := encoding.is_beyond(X)).any():
            return np.asarray(expected.clip(low, high))
        # As far as a row's own cells cross the ends, they take the others with them.
        at_ends = expected_cells(
            encoding, self.kernel, self.params, np.where(is_beyond, X.clip(low, high), X), resp
        )
        return np.asarray(at_ends.clip(low, high) + (expected - at_ends))

    def drawn_cells(self, X: Array, kernels: Array, rng: np.random.Generator) -> Array:
        Z = self._encoded(X)
        Z = np.where(np.isnan(Z), self.kernel.draw_missing(self.params, Z, kernels, rng), Z)
        drawn = self.decoded(Z, kernels)
        is_free = self.encoding.is_beyond(X).any(axis=1, keepdims=True)
        return np.where(is_free, drawn, self.encoding.within_ends(drawn))

    def decoded(self, Z: Array, kernels: Array) -> Array:
        """Draws of Z from the given kernels, as rows of the table."""
        return self.encoding.decode(self._margins.unrounded(Z, kernels) if self._margins else Z)

    @cached_property
    def _sampler(self) -> Sampler:
        tame = self.without_wild_cells
        return Sampler(self.encoding, tame.kernel, tame.params, self.decoded)

    @cached_property
    def _shifts(self) -> Array:
        return self._sampler.mean_keeping_shifts(
            np.array([support == Support() for support in self.supports])
        )

    def draw(self, kernels: Array, rng: np.random.Generator, keeps_means: bool = True) -> Array:
        """They keep to the columns' ends. Keeping the means too takes a moment, once for each model."""
        Z = super().draw(kernels, rng)
        shifts = self._shifts if keeps_means else np.zeros((self.n_kernels, Z.shape[1]))
        return self._sampler.within_ends(Z, kernels, shifts, rng)
