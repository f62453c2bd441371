"""Time whole fits and predictions, count passes over the data, and measure memory and growth."""

import warnings
from functools import partial
from unittest import mock

import numpy as np
from sklearn.cluster import KMeans
from sklearn.datasets import load_iris, load_sample_images
from sklearn.feature_extraction.image import extract_patches_2d
from sklearn.mixture import GaussianMixture

from benchmarks.common import (
    arguments,
    blobs,
    interleaved,
    iteration_seconds,
    load,
    print_header,
    print_row,
    seconds,
)
from benchmarks.iteration import ours, peak_megabytes
from zmixfw import Mixture, MixtureClassifier
from zmixfw.constraints import FixedZ
from zmixfw.engine import Problem


def timed(calls, repeats=3):
    return interleaved({name: partial(seconds, call) for name, call in calls.items()}, repeats)


def skipping(folder):
    X, y = load(folder, "letter")
    adaptive = MixtureClassifier(104, random_state=0).fit(X, y)
    schemes = {"shared": "shared", "separate": "separate", "Z*": FixedZ(z=adaptive.z_)}
    measures = {}
    for name, constraint in schemes.items():
        options = {"n_kernels": 104, "constraint": constraint, "trainer": "em", "tol": 0, "random_state": 0}
        # Under "shared", unused weights fall to exactly 0 as the fit goes on, and are then skipped too.
        for stage, steps in (("early", 1), ("late", 20)):
            start = MixtureClassifier(init="random", n_init=1, max_iter=steps, **options).fit(X, y).model_
            fit = partial(MixtureClassifier(init=start, max_iter=3, **options).fit, X, y)
            measures[name, stage] = partial(iteration_seconds, fit)
    times = interleaved(measures, 9)
    print_header("Letter, 104 full kernels", "ms, early iteration", "Lead", "ms, after 20", "Lead")
    for name in schemes:
        cells = [(1e3 * times[name, s], times["shared", s] / times[name, s]) for s in ("early", "late")]
        print_row(name, *cells[0], *cells[1])
    print(f"Z* allows {adaptive.z_.mean():.0%} of the pairs of kernel and class.")


def passes(folder):
    rng = np.random.default_rng(0)
    problems = {
        "two overlapping normals": (
            np.append(rng.normal(0, 1, 1600), rng.normal(2, 1, 400))[:, None],
            2,
            "full",
        ),
        "five close blobs": (blobs(5000, 2, 5, spread=1.2)[0], 5, "full"),
        "eight close blobs": (blobs(5000, 6, 8, spread=0.7)[0], 8, "diagonal"),
        "heavy tails": (rng.standard_t(6, (4000, 2)) + 2 * rng.integers(2, size=(4000, 1)), 2, "student-t"),
        "clouds": (load(folder, "clouds")[0], 6, "full"),
        "waveform": (load(folder, "waveform")[0], 6, "tied"),
        "vehicle": (load(folder, "vehicle")[0], 2, "factor"),
    }
    print_header("Problem", "EM passes", "squarem passes", "Ratio")
    ratios = []
    for name, (X, count, kernel) in problems.items():
        start = (
            Mixture(count, kernel=kernel, trainer="em", n_init=1, max_iter=1, random_state=0).fit(X).model_
        )
        traces = []
        for trainer in ("em", "squarem"):
            traces.append(trace := [])
            with mock.patch.object(Problem, "expect", autospec=True, side_effect=Problem.expect) as expect:
                mixture = Mixture(kernel=kernel, trainer=trainer, init=start, max_iter=20_000, tol=1e-6)
                mixture.fit(X, callback=lambda p, t=trace, e=expect: t.append((e.call_count, p.objective)))
        target = traces[0][-1][1] - 1e-6 * len(X)  # where plain EM ends, to within the default tolerance
        plain, fast = (next((count for count, value in trace if value >= target), np.inf) for trace in traces)
        ratios.append(plain / fast)
        print_row(
            f"{name}, {count} {kernel}", plain, fast if fast < np.inf else "a lower optimum", ratios[-1]
        )
    print(f"Median: {np.median(ratios):.1f} times fewer.")


def default_fit(_):
    print_header(
        "200,000 × 16, 32 kernels",
        "Seconds",
        "GaussianMixture",
        "Lead",
        "Log-likelihood a row",
        "GaussianMixture",
    )
    for spread, seed in ((2, 0), (2, 1), (2, 2), (1, 0)):
        X = blobs(200_000, 16, 32, spread, seed)[0]
        both = Mixture(32, random_state=seed), GaussianMixture(32, random_state=seed)
        own, peer = timed({i: partial(one.fit, X) for i, one in enumerate(both)}, 1).values()
        print_row(
            f"spread {spread}, seed {seed}", own, peer, peer / own, *(f"{one.score(X):.5f}" for one in both)
        )


def prediction(_):
    X, centres = blobs(1_000_000, 16, 12)
    y = centres % 3
    classifier = MixtureClassifier(12, constraint="separate", random_state=0).fit(X[:20_000], y[:20_000])
    peers = [GaussianMixture(4, random_state=0).fit(X[:20_000][y[:20_000] == k]) for k in range(3)]
    times = timed(
        {0: partial(classifier.predict_proba, X), 1: lambda: [peer.score_samples(X) for peer in peers]}
    )
    print_header("predict_proba", "Seconds", "One GaussianMixture a class", "Lead")
    print_row("1,000,000 × 16, 3 classes of 4 kernels", times[0], times[1], times[1] / times[0])


def one_row(_):
    X = blobs(2000, 8, 4)[0]
    both = Mixture(4, random_state=0).fit(X), GaussianMixture(4, random_state=0).fit(X)
    calls = {i: lambda own=own: [own.predict_proba(X[:1]) for _ in range(1000)] for i, own in enumerate(both)}
    own, peer = timed(calls, 5).values()
    print_header("predict_proba", "µs", "GaussianMixture", "Lead")
    print_row("One row", 1e3 * own, 1e3 * peer, peer / own)


def many_kernels(_):
    """Grey patches of 6 × 6 from scikit-learn's two sample images."""
    rng, greys = np.random.default_rng(0), (image.mean(axis=2) for image in load_sample_images().images)
    X = np.vstack([extract_patches_2d(grey, (6, 6), max_patches=110_000, random_state=0) for grey in greys])
    X, rest = np.split(rng.permutation(X).reshape(-1, 36) + rng.random((len(X), 36)), [200_000])
    mixture = Mixture(1000, kernel="diagonal", random_state=0)
    yardstick = KMeans(1000, init="random", n_init=1, max_iter=30, tol=0)
    own, peer = timed({0: partial(mixture.fit, X), 1: partial(yardstick.fit, X)}, 2).values()
    options = {"kernel": "diagonal", "trainer": "truncated", "max_iter": 6, "tol": 0, "random_state": 0}
    few, many = (iteration_seconds(partial(Mixture(count, **options).fit, X)) for count in (100, 1000))
    print_header(
        "200,000 patches",
        "Seconds",
        "k-means",
        "Held-out log-likelihood",
        "An iteration, against 100 kernels",
    )
    print_row("1,000 diagonal kernels", own, peer, mixture.score(rest), many / few)


def gaps(_):
    print_header("Form, rows, d, M", "ms an iteration", "With 25% of cells missing", "Ratio")
    for form, d in (("full", 4), ("full", 10), ("full", 20), ("full", 40), ("diagonal", 20)):
        X = blobs(20_000, d, 8)[0]
        fit = Mixture(kernel=form, trainer="em", init=ours(form, X, 8, 2)().model_, max_iter=5, tol=0).fit
        tables = X, np.where(np.random.default_rng(0).random(X.shape) < 0.25, np.nan, X)
        times = interleaved(
            {i: partial(iteration_seconds, partial(fit, own)) for i, own in enumerate(tables)}
        )
        print_row(f"{form}, 20000, {d}, 8", 1e3 * times[0], 1e3 * times[1], times[1] / times[0])


def iris(_):
    X, y = load_iris(return_X_y=True)
    estimators = [GaussianMixture(), Mixture(), MixtureClassifier(), GaussianMixture(3), Mixture(3)]
    calls = {
        (i, seed): partial(type(one)(**one.get_params() | {"random_state": seed}).fit, X, y)
        for seed in range(10)
        for i, one in enumerate(estimators)
    }
    times = timed(calls, 5)
    means = [1e3 * np.mean([times[i, seed] for seed in range(10)]) for i in range(len(estimators))]
    print_header("Iris", "ms", "Peer", "ms", "Ratio")
    for own, peer in ((1, 0), (2, 0), (4, 3)):
        print_row(estimators[own], means[own], estimators[peer], means[peer], means[own] / means[peer])


def growth(_):
    print_header(
        "Rows",
        "Kernels",
        "Seconds for a fit of 10 iterations",
        "Against the first",
        "Peak MB beyond one copy of X",
        "predict, beyond its output",
    )
    first = None
    for n_rows, count in ((100_000, 16), (1_000_000, 16), (100_000, 160), (3_000_000, 16)):
        X = blobs(n_rows, 16, count)[0]
        fit = ours("full", X, count, 10)
        time = timed({0: fit})[0]
        first = first or time
        extra = (
            peak_megabytes(fit) - X.nbytes // 10**6,
            peak_megabytes(partial(fit().predict, X)) - 8 * n_rows // 10**6,
        )
        print_row(n_rows, count, time, time / first, *extra)


PARTS = {
    part.__name__: part
    for part in (skipping, passes, default_fit, prediction, one_row, many_kernels, gaps, iris, growth)
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    args = arguments(__doc__, PARTS, data=False)
    ours("full", blobs(5000, 8, 8)[0], 8, 1)()  # loads the compiled loops
    for name in args.only:
        if args.data or name not in ("skipping", "passes"):
            PARTS[name](args.data)
        else:
            print(f"{name} is skipped: it needs --data.")
