"""Let the rows decide on wild cells and on point masses, where no search does."""

from typing import cast

import attrs
import numpy as np

from zmixfw.encoding.detection import examine
from zmixfw.fitting.fitted import Fitted
from zmixfw.fitting.preparation import Hypotheses
from zmixfw.fitting.training import Options, continuation, train
from zmixfw.init.starts import discrimination
from zmixfw.kernels import Kernel
from zmixfw.kernels.contaminated import WILD, Contaminated
from zmixfw.survey import Survey

CLUSTER_ROWS = 2.5


def with_or_without_wild_cells(fitted: Fitted, options: Options, survey: Survey) -> Fitted:
    """A clustering that calls a cluster's worth of cells wild must beat one that calls none, by BIC."""
    n_rows = survey.totals.sum()
    if not isinstance(fitted.kernel, Contaminated) or fitted.kernel.shares.max() * n_rows < CLUSTER_ROWS:
        return fitted
    plain = train(options.replace(hypotheses=Hypotheses(wild_cells=False)), fitted.schema, survey)
    gain = fitted.members[0].state.objective - plain.members[0].state.objective
    has_tiny_kernel = (plain.model.weights * n_rows < CLUSTER_ROWS).any()
    return fitted if has_tiny_kernel or gain > fitted.n_kernels * np.log(n_rows) / 2 else plain


def with_point_masses_or_intervals(fitted: Fitted, options: Options, survey: Survey) -> Fitted:
    """A classifier reads heaps as intervals if that clearly tells the classes apart better."""
    if not any(examine(survey)[column].heaps for column in fitted.model.encoding.spiked):
        return fitted
    rival = train(options.replace(hypotheses=Hypotheses(point_masses=False)), fitted.schema, survey)
    gain = discrimination(survey.rows, rival.model) - discrimination(survey.rows, fitted.model)
    return (
        without_needless_wild_cells(rival, survey, options.kernel)
        if gain > np.log(survey.totals.sum()) / 2
        else fitted
    )


def without_needless_wild_cells(fitted: Fitted, survey: Survey, requested: Kernel) -> Fitted:
    """Drop wild cells from the model if they gain less than BIC charges, unless they were `requested`."""
    model, plain = fitted.model, fitted.model.without_wild_cells
    if plain is model or isinstance(requested, Contaminated):
        return fitted
    kernel, gain, members = cast(Contaminated, fitted.kernel).uncontaminated(), 0.0, []
    for member in fitted.members:
        problem, point = continuation(fitted, member, survey), member.state.point
        params = {name: values for name, values in point.params.items() if name != WILD}
        state = problem.replace(kernel=kernel).expect(attrs.evolve(point, params=params))
        gain += (problem.expect(point).objective - state.objective) / len(fitted.members)
        members.append(attrs.evolve(member, state=state))
    if not gain < np.log(survey.totals.sum()) / 2:
        return fitted
    return attrs.evolve(
        fitted,
        model=plain,
        kernel=kernel,
        refined=fitted.refined and fitted.refined.without_wild_cells,
        members=members,
        frozen=fitted.frozen - {WILD},
        n_parameters=fitted.n_parameters
        - model.n_parameters(fitted.frozen)
        + plain.n_parameters(fitted.frozen),
    )
