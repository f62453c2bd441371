"""From an estimator's options to one fitted model: by a search, or by training what was asked for."""

from typing import Protocol

import attrs

from zmixfw.data.schema import Schema
from zmixfw.encoding import EncodedModel
from zmixfw.fitting.fitted import Fitted
from zmixfw.fitting.training import Options, train
from zmixfw.kernels import AnyGaussian, Categorical, Contaminated, FullGaussian, Kernel
from zmixfw.model import MixtureModel
from zmixfw.selection import hypotheses
from zmixfw.selection.clusters.layouts import Layout
from zmixfw.selection.shares import first_shares, likeliest_shares, with_shares
from zmixfw.survey import Survey

SEARCH_ROUNDS = 2
TRAINING_ROUNDS = 20


class SearchSpace(Protocol):
    """The models that an estimator chooses among, if it is given no number of kernels."""

    def choose(self, options: Options, schema: Schema, survey: Survey) -> Fitted: ...


@attrs.frozen(eq=False, kw_only=True)
class Request(Options):
    """Options that may be open: `n_kernels` may be None, and `kernel` may be `AnyGaussian`.

    With neither a size nor a `space` to choose from, the model has as few kernels as its family takes.
    """

    space: SearchSpace | None = None


def select(request: Request, schema: Schema, survey: Survey, *, are_shares_known: bool = False) -> Fitted:
    """Search if the size is open. Otherwise train, and let the rows decide on wild cells and point masses."""
    if survey.soft is not None and not are_shares_known:
        return _with_likeliest_shares(request, schema, survey)
    if request.n_kernels is None and request.space is not None:
        return request.space.choose(request, schema, survey)
    family = usual_family(request, survey)
    options = request.replace(kernel=family, n_kernels=request.n_kernels or family.tags.fewest_kernels)
    fitted = train(options, schema, survey)
    if isinstance(family, Contaminated):  # the user asked for wild cells
        return fitted
    fitted = hypotheses.without_needless_wild_cells(fitted, survey, family)
    is_single_fit = options.n_init == 1 or not isinstance(options.init, str) or fitted.n_kernels == 1
    if is_single_fit:
        return fitted
    if len(schema.classes) == 1:
        return hypotheses.with_or_without_wild_cells(fitted, options, survey)
    return hypotheses.with_point_masses_or_intervals(fitted, options, survey)


def _with_likeliest_shares(request: Request, schema: Schema, survey: Survey) -> Fitted:
    """Soft labels leave the classes' shares open, so the model and the shares are fitted in turn."""
    shares = first_shares(survey)
    is_searched = request.n_kernels is None and request.space is not None
    for _ in range(SEARCH_ROUNDS if is_searched else TRAINING_ROUNDS):
        fitted = select(request, schema, with_shares(survey, shares), are_shares_known=True)
        previous, shares = shares, likeliest_shares(fitted, survey)
        if abs(shares - previous).max() < (0.01 if is_searched else 1e-4):
            break
        if not is_searched:
            request = request.replace(init=fitted.model, is_init_searched=True)
    return fitted


def usual_family(options: Options, survey: Survey) -> Kernel:
    """The family for a given size: the named one, or else full Gaussians beside what other columns need."""
    kernel, init = options.kernel, options.init
    if not isinstance(kernel, AnyGaussian):
        return kernel
    is_clustering = len(survey.totals) == 2
    starts_from_plain_model = isinstance(init, MixtureModel) and not isinstance(init, EncodedModel)
    if is_clustering and options.preprocess and not starts_from_plain_model:
        return Layout.for_given_count(survey, kernel, options.constraint).usual_kernel()
    return kernel.applied_to(Categorical() if survey.n_levels.all() else FullGaussian())
