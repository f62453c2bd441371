"""The 14 covariance forms under mclust's names."""

from typing import ClassVar

import attrs
import numpy as np

from zmixfw.arrays import Array, Arrays
from zmixfw.domains import Domains
from zmixfw.kernels.base import Kernel
from zmixfw.kernels.gaussian.families import FullGaussian
from zmixfw.kernels.gaussian.forms import Form, OfForm
from zmixfw.kernels.surrogates import Surrogate

NAMES = "EII VII EEI VEI EVI VVI EEE VEE EVE VVE EEV VEV EVV VVV"


class NamedForm(FullGaussian):
    """Gaussians with "means" (M, d) and "covariances" (M, d, d) of one of mclust's forms.

    The three letters stand for the volume, the shape and the orientation. Each is Equal in all kernels,
    Variable, or the Identity. Takes missing cells. The limits and options are those of `FullGaussian`.

    Example:
        >>> FORMS["VEV"](prior_strength=0)
        VEV(prior_strength=0)
    """

    form: ClassVar[Form]

    def domains(self) -> Domains:
        plain = super().domains()
        if self.has_matrix and (self.form.is_free or self.form.is_pooled):
            return plain
        domain = OfForm(
            form=self.form, unit=self.unit, constant=tuple(self.constant_columns), tied=self.form.is_pooled
        )
        return {**plain, "covariances": domain}

    def _spread_surrogate(self, spreads: Array, stats: Arrays) -> Surrogate | None:
        surrogate = super()._spread_surrogate(spreads, stats)
        if surrogate is None or not isinstance(self.domains()["covariances"], OfForm):
            return surrogate
        return attrs.evolve(surrogate, in_form=self._in_form)

    def _in_form(self, matrices: Array, rows: Array) -> Array:
        if self.has_matrix:
            return self.form.fitted(matrices * rows[:, None, None], rows, matrices)
        variances = matrices.diagonal(0, 1, 2)
        if self.is_round:
            variances = variances.mean(axis=1, keepdims=True)
        elif not (self.form.is_free or self.form.is_pooled):
            variances = self.form.fitted(variances * rows[:, None], rows, variances)
        return np.asarray(variances[:, None] * np.eye(matrices.shape[1]))

    def _compact(self, stored: Array) -> Array:
        if self.has_matrix:
            return stored
        variances = stored.diagonal(0, 1, 2)
        return np.asarray(self.varying(variances).max(axis=1, initial=1e-300)) if self.is_round else variances

    def _stored(self, compact: Array, d: int) -> Array:
        return (
            compact if self.has_matrix else np.asarray(self.with_constants(compact, d)[:, None] * np.eye(d))
        )


class AnyGaussian(FullGaussian):
    """Leaves the family open, as `kernel=None` does, and gives its options to each family that is tried.

    Where nothing is searched, it is `FullGaussian`. For the options, see `ScaledKernel`.

    Example:
        >>> AnyGaussian(prior_strength=0).applied_to(FORMS["EEE"]())
        EEE(prior_strength=0)
    """

    def applied_to(self, family: Kernel) -> Kernel:
        """The family with each option that was set here, if it has that option."""
        usual = AnyGaussian().get_params(deep=False)
        options = self.get_params(deep=False).items()
        changed = {name: value for name, value in options if not np.array_equal(value, usual[name])}
        return family.replace(**{name: value for name, value in changed.items() if family.takes(name)})


FORMS: dict[str, type[NamedForm]] = {
    name: type(
        name, (NamedForm,), {"form": Form(*name), "__module__": __name__, "__doc__": NamedForm.__doc__}
    )
    for name in NAMES.split()
}
globals().update(FORMS)  # where pickle looks for them
