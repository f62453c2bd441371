"""The contract for a family of kernels."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from zmixfw.arrays import Array, Arrays, count_kernels, distinct
from zmixfw.compute.rows import Batch
from zmixfw.domains import Domains, PositiveDefinite
from zmixfw.kernels.evaluator import Evaluator
from zmixfw.kernels.gate import Gate
from zmixfw.kernels.splines import LogLinear
from zmixfw.kernels.support import Support, check_cells, check_rows
from zmixfw.kernels.surrogates import Surrogate
from zmixfw.kernels.tags import Tags
from zmixfw.part import Part
from zmixfw.survey import Survey


class Transform(NamedTuple):
    """How a family wants to see a column: through given `knots`, as normal scores, or with censored ends.

    Example:
        >>> Transform(to_scores=True).censored
        False
    """

    knots: Any = None
    to_scores: bool = False
    censored: bool = False


class Resolved(NamedTuple):
    """A family with its columns settled, and by column number what it leaves to the table's encoding.

    Example:
        >>> def resolved(self, survey):  # in a family that wants every column as normal scores
        ...     return Resolved(self, dict.fromkeys(survey.columns.tolist(), Transform(to_scores=True)))
    """

    kernel: "Kernel"
    transforms: Mapping[int, Transform]


class Kernel(Part):
    """A family of kernels. One instance describes all M kernels, and holds options only.

    Parameters and statistics are dicts of arrays whose first axis runs over the kernels. Methods may be given
    any subset of the kernels, and must not change their arguments.

    `domains`, `init` and `log_density` are required. Without `statistics` and `update`, the family is trained
    by numerical ascent. The rest is optional. Set `support` if the cells cannot be any real number.

    Example:
        >>> from zmixfw.domains import Positive
        >>> class Exponential(Kernel):
        ...     def domains(self):
        ...         return {"rates": Positive()}
        ...     def init(self, X, resp):
        ...         return {"rates": resp.sum(axis=0)[:, None] / (resp.T @ X)}
        ...     def log_density(self, params, X):
        ...         return np.log(params["rates"]).sum(axis=1) - X @ params["rates"].T
    """

    kind: ClassVar[str] = "kernel"
    support = Support()

    @property
    def tags(self) -> Tags:
        """What the family can do, from attributes such as `allows_missing = True`."""
        return Tags().overridden_by(self)

    @property
    def is_separable(self) -> bool:
        """Whether each kernel's parameters are free of the others'. Default: unless a domain is tied."""
        return not any(domain.is_shared for domain in self.domains().values())

    def roles(self, n_kernels: int) -> Array:
        """(M,): equal numbers for kernels that may trade places, and negative ones for a background."""
        return np.zeros(n_kernels, dtype=int)

    def domains(self) -> Domains:
        """Each parameter's name and domain."""
        raise NotImplementedError(f"{type(self).__name__} must define domains().")

    def init(self, X: Array, resp: Array) -> Arrays:
        """Starting parameters from rows X (n, d) and weights `resp` (n, M). No column of `resp` is all 0."""
        raise NotImplementedError(f"{type(self).__name__} must define init(X, resp).")

    def log_density(self, params: Arrays, X: Array) -> Array:
        """log p(x | θ_j) for each row and kernel, (n, M)."""
        raise NotImplementedError(f"{type(self).__name__} must define log_density(params, X).")

    def statistics(self, params: Arrays, X: Array, resp: Array) -> Arrays:
        """Sums over rows, weighted by `resp` (n, M), that hold all that `update` needs."""
        raise NotImplementedError(f"{type(self).__name__} must define statistics(params, X, resp).")

    def update(self, params: Arrays, stats: Arrays) -> Arrays:
        """Parameters that do not lower Q plus the log prior. A kernel that comes out NaN stays as it was."""
        raise NotImplementedError(f"{type(self).__name__} must define update(params, stats).")

    def slopes(self, params: Arrays, stats: Arrays) -> Arrays:
        """For any of the parameters, the gradient (M, p) of Q without priors, in their free coordinates.

        A trainer that climbs by gradients moves just those. Default: none.
        """
        return {}

    def log_density_gradient(self, params: Arrays, X: Array) -> Arrays:
        """For any of the parameters, the derivatives (n, M, ...) of `log_density` by each of its entries.

        Numerical ascent then uses these in place of finite differences. Default: none.
        """
        return {}

    def surrogate(self, params: Arrays, stats: Arrays, name: str) -> Surrogate | None:
        """A bound on −Q less the prior in one parameter, which a scheme on that parameter then minimises.

        With None, the default, one is estimated from the rows, and each step is checked on them.
        """
        return None

    def gate(self) -> Gate | None:
        """How the weights depend on the row, if they do. Default: None."""
        return None

    def log_linear(self) -> LogLinear | None:
        """The family as splines, if its columns are independent and it can be put so. Default: None."""
        return None

    def log_prior(self, params: Arrays) -> Array:
        """Each kernel's log prior, (M,), up to a constant. It is counted in the objective."""
        return np.zeros(count_kernels(params))

    def sample(self, params: Arrays, kernels: Array, rng: np.random.Generator) -> Array:
        """One row from each of the kernels numbered in `kernels` (n,), as (n, d)."""
        raise NotImplementedError(f"{type(self).__name__} cannot draw rows: it defines no sample().")

    def impute(self, params: Arrays, X: Array, resp: Array) -> Array:
        """The best guess (n, d) at each missing cell, given the kernels' posteriors `resp` (n, M)."""
        raise NotImplementedError(f"{type(self).__name__} cannot fill cells: it defines no impute().")

    def draw_missing(self, params: Arrays, X: Array, kernels: Array, rng: np.random.Generator) -> Array:
        """A draw (n, d) of each row's missing cells given its others, from its kernel in `kernels` (n,)."""
        raise NotImplementedError(f"{type(self).__name__} cannot draw cells: it defines no draw_missing().")

    def check_data(self, survey: Survey, n_kernels: int) -> None:
        """Raise `ValueError` for data that the family cannot take, before any work is done."""
        if any(support.binds_rows for support in self.supports(len(survey.names))):
            survey.rows.reduce(partial(self._check_batch, survey.columns, survey.names), max)
            return
        gaps = np.where(survey.missing, np.nan, survey.low)
        for rows in (np.array([survey.low, survey.high, gaps]), survey.X):
            self.check_values(rows, survey.names)

    def _check_batch(self, columns: Array, names: Sequence[Any], batch: Batch) -> bool:
        self.check_values(batch.X[:, columns], names)
        return True

    def check_values(self, X: Array, names: Sequence[Any]) -> None:
        """Raise `ValueError` for a cell of X (n, d) that the family cannot take, in fit or predict."""
        family = type(self).__name__
        if not self.tags.allows_missing and (gaps := np.isnan(X)).any():
            name = names[int(gaps.any(axis=0).argmax())]
            raise ValueError(
                f"Column {name!r} has missing cells (NaN), which {family} cannot take. "
                "Fill or drop them, or choose a family that can, such as 'full'."
            )
        if self.support is not Kernel.support or type(self).supports is not Kernel.supports:
            check_cells(family, supports := self.supports(X.shape[1]), X, names)
            check_rows(family, supports, X)

    def supports(self, n_features: int) -> list[Support]:
        """Each column's support, for a family whose columns differ, as with covariates."""
        return [self.support] * n_features

    def check_shapes(self, params: Arrays) -> None:
        """Raise `ValueError` if the shapes of parameters from a user or a file do not fit together."""

    def bind(self, survey: Survey, groups: Array) -> Self:
        """A copy whose options that depend on the data, such as a prior's scale, are filled in.

        It runs once, before training. `groups` (s,) numbers a rough clustering of the survey's rows.
        """
        return self

    def resolved(self, survey: Survey) -> Resolved:
        """The family that is trained on these columns. Only one that holds other families needs this."""
        return Resolved(self, {})

    def screens(self, survey: Survey) -> Array:
        """(d,): the columns that `preprocess="auto"` may encode. Default: all, but none with no prior."""
        return np.full(len(survey.names), getattr(self, "prior_strength", None) != 0)

    def unpenalised(self) -> Self:
        """The bound family with a true density, if `log_density` holds a term that only steadies training."""
        return self

    def collapsed(self, params: Arrays, rows: Array) -> Array:
        """(M,): which kernels owe their likelihood to having shrunk onto a few independent `rows` (M,).

        A start with such a kernel loses to any start without one.
        """
        return np.zeros(len(rows), dtype=bool)

    def embed(self, survey: Survey) -> Array:
        """Coordinates (s, any) in which starts measure distance. Default: the standardised columns."""
        centred, variances = survey.centred()
        variances = (
            variances + survey.mean_steps**2 / 2
        )  # or else the two values of a flag look like clusters
        return centred / np.sqrt(np.where(variances > 0, variances, 1))

    def n_parameters(self, params: Arrays, frozen: Collection[str] = ()) -> int:
        """The number of free parameters in all the kernels, less those named in `frozen`."""
        return sum(
            domain.n_free(distinct(params[name]) if domain.tied else params[name])
            for name, domain in self.domains().items()
            if name not in frozen
        )

    def entry_names(
        self, params: Arrays, columns: Sequence[str], levels: Sequence[Any]
    ) -> dict[str, list[str]]:
        """For each parameter, a name for each of one kernel's entries. `levels` lists a column's, or is None.

        Default: the columns' names along the first axis and both axes of a matrix, if they fit.
        """
        are_modelled = all(support.values != "given" for support in self.supports(len(columns)))
        names = {}
        for name, domain in self.domains().items():
            n_named = are_modelled * (2 if isinstance(domain, PositiveDefinite) else 1)
            axes = [
                columns if axis < n_named and size == len(columns) else list(map(str, range(size)))
                for axis, size in enumerate(params[name].shape[1:])
            ]
            names[name] = [", ".join(entry) for entry in product(*axes)]
        return names

    def carry(self, stats: Arrays, old: Arrays, new: Arrays) -> Arrays:
        """Restate statistics taken at `old` for use at `new`. Needed if they are centred on a parameter."""
        return stats

    def evaluator(self, params: Arrays) -> Evaluator:
        """The object that runs a pass over the rows. Override it only for speed."""
        return Evaluator(self, params)

    def solver(self, frozen: Collection[str]) -> "Kernel | None":
        """The family whose `update` holds the `frozen` parameters still, or None for numerical ascent."""
        has_closed_form = type(self).update is not Kernel.update
        return self if has_closed_form and not frozen else None


def check_names(family: Kernel, params: Arrays, origin: str) -> None:
    if set(params) != set(family.domains()):
        name = type(family).__name__
        raise ValueError(f"{name} has the parameters {sorted(family.domains())}; {origin} {sorted(params)}.")
