import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from tests.helpers import Logistic, blobs, mixed_table, problem, three_classes
from tests.right_parts import Counts
from zmixfw import Mixture, MixtureClassifier
from zmixfw.plots import overview, plot_choice, plot_history, plot_kernels, plot_lambda, plot_sharing


@pytest.fixture
def ax():
    return Figure().subplots()


def test_an_ellipse_lies_two_deviations_out(ax):
    X = blobs()[0]
    (outline,) = plot_kernels(Mixture().fit(X), ax=ax).lines
    offsets = outline.get_xydata() - X.mean(axis=0)
    np.testing.assert_allclose(
        np.sqrt((offsets @ np.linalg.inv(np.cov(X.T)) * offsets).sum(axis=1)), 2, rtol=0.08
    )


def test_only_the_shared_kernel_is_bold_and_in_two_colours(ax):
    X, y = problem("C", 1000)
    bold = [
        line
        for line in plot_kernels(MixtureClassifier(3, random_state=0).fit(X, y), X, y, ax=ax).lines
        if line.get_linewidth() > 2
    ]
    assert len({tuple(line.get_color()) for line in bold}) == 2
    assert min(line.get_xdata().min() for line in bold) > 6


def test_the_plane_keeps_the_classes_apart(ax):
    X, y = blobs()
    X = np.hstack([1e3 * np.random.default_rng(1).normal(size=(400, 5)), X])
    dots = plot_kernels(MixtureClassifier(2, random_state=0).fit(X, y), X, y, ax=ax).collections[0]
    first, places = (
        (dots.get_facecolors() == dots.get_facecolors()[0]).all(axis=1),
        dots.get_offsets().sum(axis=1),
    )
    assert places[first].max() < places[~first].min() or places[first].min() > places[~first].max()


@pytest.mark.parametrize(
    ("options", "data"),
    [({}, mixed_table()), ({"kernel": Logistic()}, blobs()), ({"kernel": "student-t"}, three_classes(d=1))],
    ids=["mixed", "no sampler", "one feature"],
)
def test_any_family_is_drawn(ax, options, data):
    fitted = MixtureClassifier(3, n_init=1, tol=1e-3, random_state=0, **options).fit(*data)
    assert len(plot_kernels(fitted, *data, ax=ax).collections[0].get_offsets()) == len(data[1])
    overview(fitted).savefig(io.BytesIO())


def test_sharing_and_history():
    fitted = MixtureClassifier(3, random_state=0).fit(*problem("C", 500))
    left, right = Figure().subplots(1, 2)
    assert plot_sharing(fitted, ax=left).images[0].get_array().mask.sum() == 2
    assert [text.get_text() for text in plot_history(fitted, ax=right).get_legend().get_texts()] == [
        "run 1",
        "run 2",
    ]


def test_error_against_lambda(ax):
    estimator = MixtureClassifier(2, kernel="spherical", init="kmeans", n_init=1, random_state=0)
    separate, shared = plot_lambda(estimator, *problem("B", 1000), lams=[0, 1], ax=ax).lines[0].get_ydata()
    assert separate < 12 < 25 < shared


def test_labels_stay_text(ax):
    X, y = blobs()
    plot_kernels(MixtureClassifier(2).fit(X, np.array([r"$\nope{$", "_hidden"])[y]), ax=ax).figure.savefig(
        io.BytesIO()
    )
    assert ax.get_legend().get_texts()[1].get_text() == "_hidden"


def titles(figure):
    return [ax.get_title() for ax in figure.axes if ax.get_title()]


def test_an_overview_has_only_panels_with_something_to_say():
    (X, y), table = blobs(), mixed_table()[0]
    clusters = Mixture("auto", max_kernels=3).fit(X)
    assert titles(overview(clusters, X)) == [
        "Where the clusters lie",
        "What sets each cluster apart",
        "The choice",
    ]
    text = table[["colour", "tame"]]
    assert titles(overview(Mixture(2, tol=1e-2).fit(text))) == ["What sets each cluster apart"]
    assert "Which classes use which kernels" in titles(overview(MixtureClassifier(3).fit(*problem("C", 500))))
    assert "Which classes use which kernels" not in titles(overview(MixtureClassifier(2).fit(X, y)))


def test_kernels_are_numbered_on_axes_that_name_their_columns(ax):
    X = blobs()[0]
    table = pd.DataFrame({"noise": np.sin(np.arange(400)), "width": X[:, 0], "height": X[:, 1] + 2800})
    fitted = Mixture(2, random_state=0).fit(table)
    plot_kernels(fitted, table, columns=None, ax=ax)
    assert {ax.get_xlabel(), ax.get_ylabel()} == {"width", "height"}
    assert [text.get_text() for text in ax.texts] == ["0", "1"]
    np.testing.assert_allclose(np.sort(ax.texts[1].xy), [6, 2806], atol=0.3)


def test_the_choice_is_ringed(ax):
    fitted = Mixture("auto", max_kernels=4).fit(blobs()[0])
    assert plot_choice(fitted, ax=ax).lines[-1].get_xydata().tolist() == [
        [2, fitted.bic_table_["half-icl"].min()]
    ]


@pytest.mark.parametrize("d", [1, 2])
def test_a_family_with_a_narrow_support_is_drawn(d):
    X = np.random.default_rng(0).poisson(np.repeat([2, 20], 100), (d, 200)).T
    assert (
        overview(Mixture(2, kernel=Counts(), tol=1e-2).fit(X), X).axes[0].get_title()
        == "Where the clusters lie"
    )
