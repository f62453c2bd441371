"""Schemes joined with &: masks multiply, priors add, and all of it lasts."""

from functools import reduce
from itertools import permutations
from operator import and_

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy import optimize, special
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

from tests.helpers import (
    assert_never_falls,
    assert_same_model,
    gaussian_log_densities,
    groups,
    log_likelihood,
    three_classes,
)
from zmixfw import Mixture, MixtureClassifier, load, save
from zmixfw.arrays import normalise
from zmixfw.cli.recipes import make_part
from zmixfw.constraints import (
    APRBF,
    AdaptiveR,
    BayesianSharing,
    Constraint,
    Dirichlet,
    EqualWeights,
    FixedZ,
    Pruning,
    Separate,
    Shared,
)
from zmixfw.kernels import DiagonalGaussian
from zmixfw.testing import labelled_data, starting_models, z_matrices
from zmixfw.trainers import LambdaAveraging

X, y = three_classes()
Z = np.array([[1, 0, 0], [1, 1, 0], [0, 1, 1], [0, 1, 1], [1, 0, 1]])


class OwnUpdate(Constraint):
    """A plugin's prior, with its own M-step."""

    def log_prior(self, weights, r):
        return 2 * np.log(weights[weights > 0]).sum()

    def update(self, weights, counts):
        return normalise((counts + 2) * (weights > 0), 0, weights)


class Entropic(Constraint):
    """A plugin's prior, and nothing else."""

    def log_prior(self, weights, r):
        return 10 * special.entr(weights).sum()


class FirstTwoEqual(Constraint):
    def update(self, weights, counts):
        counts = counts.copy()
        counts[:2] = np.where(weights[:2].all(axis=0), counts[:2].mean(axis=0), counts[:2])
        return normalise(counts, 0, weights)

    def admit(self, weights, r):
        return self.update(weights, weights)


class ByLabel(Constraint):
    def init(self, n_kernels, classes):
        return np.where((np.arange(n_kernels) == 0)[:, None] & (classes == "b"), 0.25, 1)


def fit(constraint, n_kernels=5, labels=y, **options):
    options = {"kernel": "diagonal", "n_init": 2, "random_state": 0, "tol": 1e-10, **options}
    return MixtureClassifier(n_kernels, constraint=constraint, **options).fit(X, labels)


def expected_rows(fitted, r=None):
    model = fitted.model_
    mix = model.weights * (1 if r is None else r)
    joint = np.exp(gaussian_log_densities(model.params, X)) * mix.T[y]
    return (joint / joint.sum(axis=1, keepdims=True)).T @ np.eye(3)[y]


@pytest.mark.parametrize("prior", [Dirichlet(alpha=3), OwnUpdate()], ids=repr)
@pytest.mark.parametrize("trainer", ["em", "squarem", "split"])
def test_a_mask_a_learned_r_and_a_prior_last_to_the_end(prior, trainer):
    fitted = fit(FixedZ(z=Z) & AdaptiveR() & prior, trainer=trainer)
    assert_never_falls(fitted)
    assert not fitted.z_[Z[fitted.model_.parents] == 0].any()
    assert trainer == "split" or (fitted.z_.sum() < Z.sum() and not fitted.r_[Z == 0].any())
    rows = expected_rows(fitted) + 2 * fitted.z_
    np.testing.assert_allclose(fitted.model_.weights, rows / rows.sum(axis=0), atol=1e-5)


def test_the_order_does_not_matter():
    parts = FixedZ(z=Z), AdaptiveR(), Dirichlet(alpha=3), BayesianSharing(strength=5)
    first, *others = (fit(reduce(and_, order), max_iter=8, tol=0) for order in list(permutations(parts))[::5])
    for other in others:
        assert_same_model(other.model_, first.model_, 1e-8)


def test_priors_add():
    expected = fit(Dirichlet(alpha=6)).model_
    assert_same_model(fit(Dirichlet(alpha=4) & Dirichlet(alpha=3)).model_, expected, 1e-8)
    assert_same_model(fit(OwnUpdate() & Dirichlet() & OwnUpdate()).model_, expected, 1e-4)


@pytest.mark.parametrize(
    "scheme",
    [
        Entropic(),
        Entropic() & OwnUpdate(),
        OwnUpdate() & BayesianSharing(),
        FirstTwoEqual() & BayesianSharing(),
    ],
    ids=repr,
)
def test_updates_reach_the_peak_that_scipy_finds(scheme):
    counts, weights, rows = np.array([[30.0, 12], [15, 40], [20, 25]]), np.full((3, 2), 1 / 3), [0, 1, 2]
    rows = [0, 0, 2] if "Equal" in repr(scheme) else rows

    def at(free):
        return special.softmax(free.reshape(3, 2)[rows], axis=0)

    def loss(free):
        return -(counts * np.log(at(free))).sum() - scheme.log_prior(at(free), np.ones((3, 2)))

    for _ in range(200):
        weights = scheme.update(weights, counts)
    np.testing.assert_allclose(weights, at(optimize.minimize(loss, np.zeros(6)).x), atol=1e-4)


def test_a_discount_multiplies_a_learned_r():
    labels = np.array(list("abc"))[y]
    fitted = fit(ByLabel() & AdaptiveR(), labels=labels, trainer="em", max_iter=3, tol=0)
    np.testing.assert_allclose((fitted.r_ / ByLabel().init(5, fitted.classes_)).sum(axis=1), 1)
    assert_never_falls(fitted)


BLOCKS = [AdaptiveR(), APRBF(lam=0.3), Dirichlet(alpha=3), Pruning(strength=3), BayesianSharing(strength=8)]
BLOCKS += [OwnUpdate(), Entropic(), FirstTwoEqual(), "mask", "mask"]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@settings(max_examples=40)
@given(labelled_data(n_classes=2, n_clusters=3), st.data())
def test_any_combination_is_monotone_masked_and_stationary(data, draws):
    is_plain = draws.draw(st.booleans())
    offered = [AdaptiveR(), Shared(), "mask", "mask"] if is_plain else BLOCKS
    blocks = draws.draw(st.permutations(offered))[: draws.draw(st.integers(2, 4))]
    blocks = [FixedZ(z=draws.draw(z_matrices(3, 2))) if own == "mask" else own for own in blocks]
    mask = np.prod([own.init(3, np.arange(2)) for own in blocks], axis=0) > 0
    assume(mask.any(axis=0).all() and mask.any(axis=1).all())
    kernel = DiagonalGaussian(prior_strength=0 if is_plain else None)
    options = {
        "kernel": kernel,
        "init": draws.draw(starting_models(kernel, data)),
        "tol": 1e-11,
        "max_iter": 300,
    }
    fitted = MixtureClassifier(constraint=reduce(and_, blocks), **options).fit(data.X, data.y)
    params, weights = fitted.model_.params, fitted.model_.weights
    assert_never_falls(fitted)
    assert not (weights + fitted.r_ + fitted.z_)[~mask].any()
    assume(fitted.converged_)

    # Without a prior or a discount, this is the shared model's objective: Proposition 1.
    r = np.prod(
        [np.ones((3, 2)), *(own.init(3, np.arange(2)) for own in blocks if type(own) is APRBF)], axis=0
    )

    def objective(params, weights):
        weights = weights / weights.sum(axis=0)
        priors = (
            sum(own.log_prior(weights, r) for own in blocks) + fitted.model_.kernel.log_prior(params).sum()
        )
        return (log_likelihood(params, r * weights, data.X, data.y) + priors) / len(data.X)

    step = 1e-5 * np.random.default_rng(data.seed).normal(size=(3, 2))
    if any(isinstance(own, FirstTwoEqual) for own in blocks):
        step[1] = step[0]
    up, down = (
        objective(
            {name: own * (1 + sign * step[:, :1]) for name, own in params.items()},
            weights * (1 + sign * step),
        )
        for sign in (1, -1)
    )
    assert abs(up - down) / 2e-5 < 2e-3


@pytest.mark.parametrize(
    ("scheme", "reason"),
    [
        (AdaptiveR() & AdaptiveR(), "AdaptiveR and AdaptiveR.*learns r"),
        (EqualWeights() & Dirichlet(), "EqualWeights and Dirichlet.*fixes the weights"),
        (FirstTwoEqual() & EqualWeights(), "FirstTwoEqual and EqualWeights.*restricts"),
        (FixedZ(z=Z) & Separate(sizes=[1, 1, 1]), "FixedZ and Separate.*5 and 3 kernels"),
        (FixedZ(z=Z) & FixedZ(z=1 - Z), "FixedZ & FixedZ lets no class use kernel 0"),
        (Dirichlet(alpha=0.5), "Pruning"),
    ],
    ids=repr,
)
def test_a_pair_without_meaning_is_refused(scheme, reason):
    with pytest.raises(ValueError, match=reason):
        fit(scheme)


@pytest.mark.parametrize(
    "bases", [(AdaptiveR, Separate), (FixedZ, AdaptiveR), (OwnUpdate, Entropic), (Dirichlet, FirstTwoEqual)]
)
def test_a_class_that_would_lose_a_base_is_refused(bases):
    both = type("Both", bases, {})(**({"z": Z} if FixedZ in bases else {}))
    with pytest.raises(ValueError, match="Both inherits") as refusal:
        fit(both)
    assert all(base.__name__ in str(refusal.value) for base in bases)


def test_a_base_that_calls_super_hides_nothing():
    class Doubled(Shared):
        def log_prior(self, weights, r):
            return 2 * super().log_prior(weights, r)

    class Both(Doubled, Entropic): ...

    assert fit(Both()).converged_


@pytest.mark.parametrize("bases", [(AdaptiveR, OwnUpdate), (Dirichlet, AdaptiveR)])
def test_an_inherited_prior_lasts_through_the_second_phase(bases):
    both = type("Both", bases, {})(**({"alpha": 3} if Dirichlet in bases else {}))
    assert_same_model(fit(both).model_, fit(AdaptiveR() & Dirichlet(alpha=3)).model_, 1e-6)


@pytest.mark.parametrize("hook", ["update", "update_r"])
def test_a_leak_through_the_mask_is_named(hook):
    smooth = {hook: lambda self, old, counts: normalise(counts + 0.01, int(hook == "update_r"), old)}
    with pytest.raises(ValueError, match=r"Leaky leaks through its own mask"):
        fit(type("Leaky", (Separate,), smooth)())


class Flat(Shared):
    def update(self, weights, counts):
        return np.full(weights.shape, 1 / len(weights))


@pytest.mark.parametrize(
    ("scheme", "n_weights"),
    [("shared", 2), (EqualWeights(), 0), (Flat(), 0), (FirstTwoEqual(), 1), (Shared() & Flat(), 0)],
    ids=repr,
)
def test_bic_counts_only_free_weights(scheme, n_weights):
    rows = groups([[0, 0], [8, 0], [0, 8]], [50, 100, 200])[0]
    fitted = Mixture(3, kernel="diagonal", constraint=scheme, random_state=0).fit(rows)
    assert fitted.bic(rows) == pytest.approx(
        -2 * fitted.score_samples(rows).sum() + (12 + n_weights) * np.log(350)
    )


def test_equal_weights_hold_from_an_uneven_start_and_within_a_mask():
    fitted = fit(FixedZ(z=Z) & EqualWeights(), init=fit(Shared()).model_)
    assert_never_falls(fitted)
    np.testing.assert_allclose(fitted.model_.weights, Z / Z.sum(axis=0))


@pytest.mark.parametrize(("n_rows", "d", "seed"), [(100, 2, 0), (300, 2, 1), (200, 4, 2), (1500, 3, 3)])
def test_pruning_leaves_the_true_count(n_rows, d, seed):
    rows = groups(8 * np.eye(3, d), n_rows, seed)[0]
    fitted = Mixture(8, constraint=Pruning(), random_state=seed).fit(rows)
    assert_never_falls(fitted)
    assert (fitted.model_.weights > 1e-6).sum() == 3
    assert fitted.n_parameters_ == 2 + 3 * d * (d + 3) // 2


def test_combinations_clone_search_save_and_average(tmp_path):
    scheme = APRBF() & Dirichlet()
    classifier = MixtureClassifier(3, constraint=scheme, n_init=1, tol=1e-3, random_state=0)
    grid = {"constraint__dirichlet__alpha": [5], "constraint__lam": [0.1]}
    best = GridSearchCV(classifier, grid, cv=2).fit(X, y).best_estimator_
    assert repr(best.constraint) == "APRBF(lam=0.1) & Dirichlet(alpha=5)"
    assert repr(clone(classifier).constraint) == repr(scheme) == "APRBF() & Dirichlet()"
    save(best, tmp_path / "model")
    assert_same_model(load(tmp_path / "model").partial_fit(X, y).model_, best.partial_fit(X, y).model_)

    averaged = fit(scheme, 3, trainer=LambdaAveraging(lams=[0, 0.4])).model_
    alone = fit(APRBF(lam=0.4) & Dirichlet(), 3).model_
    np.testing.assert_allclose(2 * averaged.weights[3:], alone.weights)


def test_a_combination_can_be_typed():
    scheme = make_part("constraint", "fixed-z:z=[[1,0],[1,1]] & adaptive&dirichlet:alpha=3")
    assert repr(scheme) == "FixedZ(z=[[1, 0], [1, 1]]) & AdaptiveR() & Dirichlet(alpha=3)"


@pytest.mark.parametrize("n_init", [1, 8])
def test_a_callback_sees_the_competition_from_its_first_step(n_init):
    seen, options = [], {"kernel": "diagonal", "trainer": "em", "n_init": n_init, "random_state": 0}
    fitted = MixtureClassifier(4, **options).fit(X, y, callback=seen.append)
    rs = [step.r for step in seen if step.run == 0]
    shared = MixtureClassifier(4, constraint="shared", **options | {"n_init": 1, "max_iter": 1, "tol": 0})
    # r starts even, so the first step is that of the shared model, where each class has 1/3 of each kernel.
    assert n_init > 1 or fitted.history_[0][0] == pytest.approx(
        shared.fit(X, y).history_[0][0] - 300 * np.log(3)
    )
    assert np.diff(fitted.history_[0])[0] > 100
    assert special.entr(rs[0]).sum() > special.entr(rs[-1]).sum()
    np.testing.assert_allclose(np.sort(rs[-1], axis=0), np.sort(fitted.r_, axis=0))
