"""Time every public operation, family and command, on a small and a ten times larger input."""

import contextlib
import io
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import arguments, blobs, interleaved, print_header, print_row, seconds
from zmixfw import Mixture, MixtureClassifier, MixtureClassifierCV, MixtureImputer, list_parts, load, save
from zmixfw.cli.app import run
from zmixfw.constraints import Covariates, EigenvalueRatio, GraphicalLasso, OrderedMeans
from zmixfw.diagnostics import bootstrap, compare_counts, diagnose, outcome_means
from zmixfw.kernels import Distribution, Pool

FEW_STEPS = {"n_init": 1, "max_iter": 5, "tol": 0, "random_state": 0}


def with_gaps(X):
    return np.where(np.random.default_rng(0).random(X.shape) < 0.25, np.nan, X)


def text_table(n_rows, n_columns):
    X, y = blobs(n_rows, n_columns, 3, spread=0.5)
    return pd.DataFrame(np.array([*"abcd"])[np.digitize(X, [-1, 0, 1])]).add_prefix("q"), y


def command(*words):
    def call():
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as errors:
            assert run([str(word) for word in words]) == 0, errors.getvalue()

    return call


def by_rows(factor, folder):
    X, centres = blobs(2000 * factor, 8, 6)
    y, holed = centres % 3, with_gaps(X)
    fitted = MixtureClassifier(6, random_state=0).fit(X, y)
    yield "MixtureClassifier()", partial(MixtureClassifier(random_state=0).fit, X, y)
    yield "the same, with gaps", partial(MixtureClassifier(random_state=0).fit, holed, y)
    yield "MixtureClassifierCV()", partial(MixtureClassifierCV(random_state=0).fit, X, y)
    yield "MixtureClassifier(6)", partial(MixtureClassifier(6, random_state=0).fit, X, y)
    yield 'Mixture("auto")', partial(Mixture("auto", random_state=0).fit, X)
    yield "Mixture(6)", partial(Mixture(6, random_state=0).fit, X)
    yield "partial_fit", lambda: fitted.holding(fitted.fitted_).partial_fit(X, y)
    for name in ("predict", "predict_proba", "predict_log_proba", "score_samples", "bic"):
        yield name, partial(getattr(fitted, name), X)
    for name in ("impute", "draw_missing", "typicality"):
        yield name, partial(getattr(fitted, name), holed)
    yield "sample", partial(fitted.sample, len(X))
    yield "summary", fitted.summary
    yield "MixtureImputer", partial(MixtureImputer(random_state=0).fit, holed)
    yield (
        "the same, sample_posterior",
        partial(MixtureImputer(random_state=0, sample_posterior=True).fit, holed),
    )
    yield "bootstrap, 20 refits", partial(bootstrap, fitted, X, y, n_resamples=20)
    yield "Mixture(6), float32", partial((clusters := Mixture(6, random_state=0)).fit, X.astype(np.float32))
    yield "outcome_means", partial(outcome_means, clusters, X, y)
    yield "covariances_", lambda: clusters.covariances_
    yield (
        "compare_counts, 4 resamples",
        partial(compare_counts, clusters, X, [5, 6], n_resamples=4, verbose=0),
    )
    for scheme in (EigenvalueRatio(max_ratio=1.2), GraphicalLasso(), OrderedMeans(), Covariates(columns=[0])):
        yield (
            f"Mixture(6), {type(scheme).__name__}",
            partial(Mixture(6, constraint=scheme, random_state=0).fit, X),
        )
    soft = 0.1 + 0.7 * np.eye(3)[y]
    for size in (6, None):
        yield (
            f"soft labels, n_kernels={size}",
            partial(MixtureClassifier(size, random_state=0).fit, X, soft_labels=soft),
        )
    yield (
        "Mixture(6), Distribution",
        partial(Mixture(6, kernel=Distribution("logistic"), random_state=0).fit, X),
    )
    yield "diagnose", partial(diagnose, fitted, X, y)
    yield "save and load", lambda: (save(fitted, folder / "model"), load(folder / "model"))


def by_parts(factor, _):
    X, centres = blobs(2000 * factor, 8, 6)
    names = {part.cls: part for part in list_parts() if part.provider == "zmixfw"}.values()
    for kind, name, *_ in names:
        options = {kind: Pool(parts=[("uniform", 1)]) if name == "pool" else name}
        options |= {"constraint": "aprbf"} if name == "lambda-averaging" else {}
        if name not in ("fixed-z", "covariates"):
            rows = X.round() if name in ("categorical", "spikes") else X
            yield (
                f"{kind} {name}",
                partial(MixtureClassifier(6, **FEW_STEPS, **options).fit, rows, centres % 3),
            )


def by_columns(factor, _):
    (table, labels), (X, y) = text_table(2000, 50 * factor), blobs(2000, 10 * factor, 4)
    fitted = MixtureClassifier(6, **FEW_STEPS).fit(table, labels)
    yield "fit, text columns", partial(MixtureClassifier(6, **FEW_STEPS).fit, table, labels)
    yield "MixtureClassifier(), text columns", partial(MixtureClassifier(random_state=0).fit, table, labels)
    yield "predict, text columns", partial(fitted.predict, table)
    yield "MixtureClassifier()", partial(MixtureClassifier(random_state=0).fit, X, y)
    yield 'Mixture("auto")', partial(Mixture("auto", random_state=0).fit, X)
    yield "MixtureClassifier(4)", partial((fitted := MixtureClassifier(4, random_state=0)).fit, X, y)
    yield "diagnose", partial(diagnose, fitted, X, y)


def by_classes(factor, _):
    X, y = blobs(2000 * factor, 8, 100 * factor)
    yield "MixtureClassifier()", partial((fitted := MixtureClassifier(random_state=0)).fit, X, y)
    yield "predict, 2,000 rows", partial(fitted.predict, X[:2000])
    for scheme in ("separate", "adaptive"):
        yield (
            f"a kernel each, {scheme}",
            partial(MixtureClassifier(100 * factor, constraint=scheme, random_state=0).fit, X, y),
        )


def commands(factor, folder):
    shapes = {
        "rows": (1000 * factor, 8, 3),
        "columns": (200, 100 * factor, 2),
        "classes": (300 * factor, 8, 30 * factor),
    }
    for grown, shape in shapes.items():
        (X, y), table, model = blobs(*shape), folder / f"{grown}.csv", folder / "model"
        pd.DataFrame(X.round(4)).add_prefix("x").assign(label=[f"c{k}" for k in y]).to_csv(table, index=False)
        yield f"fit, by {grown}", command("fit", table, "--label", "label", "--out", model)
        yield f"predict, by {grown}", command("predict", model, table, "--out", folder / "out.csv")
        yield f"impute, by {grown}", command("impute", table, "--drop", "label", "--out", folder / "out.csv")
        yield f"show, by {grown}", command("show", model)
        yield f"evaluate, by {grown}", command("evaluate", table, "--label", "label")
        yield f"cluster, by {grown}", command("fit", table, "--drop", "label", "--out", model)


PARTS = {part.__name__: part for part in (by_rows, by_parts, by_columns, by_classes, commands)}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    args = arguments(__doc__, PARTS, data=False)
    Mixture(4, **FEW_STEPS).fit(with_gaps(blobs(9000, 8, 4)[0]))  # loads the compiled loops
    for part in args.only:
        with tempfile.TemporaryDirectory() as path:
            small, large = (
                {
                    name: interleaved({0: partial(seconds, call)}, patience=0.5)[0]
                    for name, call in PARTS[part](factor, Path(path))
                }
                for factor in (1, 10)
            )
        print_header(part.replace("_", " ").capitalize(), "Small, ms", "Ten times larger, ms", "Ratio")
        for name in small:
            print_row(
                name, *(round(1e3 * own[name]) for own in (small, large)), f"{large[name] / small[name]:.1f}"
            )
