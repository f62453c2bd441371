"""Properties of a back end. Each docstring says what usually causes a failure."""

from typing import cast

from zmixfw.backends import Backend
from zmixfw.encoding import EncodedModel, Encoding
from zmixfw.testing.case import Case, require_close

METHODS = "log_density", "kernel_posterior", "likeliest_kernel", "class_posterior", "likeliest_class"


def passes_match_the_default(case: Case) -> None:
    """The pass drops some rows, ignores their weights or labels, or centres its moments elsewhere."""
    for weights in (None, case.rng.uniform(0.5, 2, len(case.data.X))):
        problem = case.problem(weights)
        point = problem.point(case.start.params, case.start.weights)
        found, expected = (
            {"objective": state.objective + 0 * state.counts, "counts": state.counts, **state.statistics}
            for state in (problem.replace(backend=case.part).expect(point), problem.expect(point))
        )
        require_close(found, expected, "against the default back end")


def predictions_match_the_default(case: Case) -> None:
    """The model from `predicting` leaves out the class prior, or rows that the back end does not serve."""
    model = EncodedModel.of(case.start, Encoding.identity(case.data.X.shape[1]))
    found, expected = (
        {method: getattr(each, method)(case.data.X) for method in METHODS}
        for each in (cast(Backend, case.part).predicting(model), model)
    )
    require_close(found, expected, "against the default back end")
