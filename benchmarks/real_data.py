"""Missing cells, unlabelled rows, outliers and mixed columns."""

from functools import partial

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer, SimpleImputer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import scale

from benchmarks.common import FOLDS, arguments, cv_error, load, print_header, print_row, seconds
from zmixfw import MixtureClassifier, MixtureImputer

classifier = partial(MixtureClassifier, random_state=0)


def missing(folder):
    """A third of the rows is held out. RMSE is on their removed cells, in standardised columns."""
    errors = "Error %: zmixfw", "mean + zmixfw", "iterative + zmixfw", "boosting"
    print_header(
        "30% of cells removed", *errors, "RMSE: MixtureImputer", "mean", "KNN", "iterative", "Seconds to fit"
    )
    for name in ("vehicle", "waveform", "satimage"):
        X, y = load(folder, name)
        X = scale(X)
        holed = np.where(np.random.default_rng(0).random(X.shape) < 0.3, np.nan, X)
        train, test, _, truth, y_train, y_test = train_test_split(
            holed, X, y, test_size=1 / 3, stratify=y, random_state=0
        )
        ours = classifier()
        time = seconds(partial(ours.fit, train, y_train))
        mean, iterative = (
            make_pipeline(i, classifier()) for i in (SimpleImputer(), IterativeImputer(random_state=0))
        )
        rivals = [
            one.fit(train, y_train)
            for one in (mean, iterative, HistGradientBoostingClassifier(random_state=0))
        ]
        fills = (
            MixtureImputer(random_state=0).fit(train).transform,
            mean[0].transform,
            KNNImputer().fit(train).transform,
            iterative[0].transform,
        )
        rmse = (f"{np.sqrt(np.mean((fill(test) - truth)[np.isnan(test)] ** 2)):.3f}" for fill in fills)
        print_row(name, *(100 * (1 - one.score(test, y_test)) for one in (ours, *rivals)), *rmse, round(time))


def unlabelled(folder):
    X, y = load(folder, "waveform")
    y, errors = np.unique(y, return_inverse=True)[1], []
    for draw in range(10):
        known, rest = train_test_split(np.arange(len(y)), train_size=30, stratify=y, random_state=draw)
        marked = np.where(np.isin(np.arange(len(y)), known), y, -1)
        fits = classifier().fit(X[known], y[known]), classifier(unlabeled=-1).fit(X, marked)
        errors.append([100 * (1 - fit.score(X[rest], y[rest])) for fit in fits])
    print_header("Waveform, mean of 10 draws", "30 labelled rows", "with the rest unlabelled")
    print_row("Error % on the rest", *np.mean(errors, axis=0))


def outliers(folder):
    X, y = load(folder, "clouds")
    rng, errors = np.random.default_rng(0), []
    for train, test in FOLDS.split(X, y):
        spoilt = np.where(rng.random((len(train), 1)) < 0.05, rng.uniform(-30, 30, X[train].shape), X[train])
        fits = (classifier(4, kernel=kernel).fit(spoilt, y[train]) for kernel in ("full", "student-t"))
        errors.append([100 * (1 - fit.score(X[test], y[test])) for fit in fits])
    print_header("Clouds, 4 kernels, 5% of training rows uniform in ±30", "full", "student-t")
    print_row("Error % on clean rows", *np.mean(errors, axis=0))


def tables(folder):
    print_header("As pandas.read_csv gives it", "Error %")
    for name in ("penguins", "breast_cancer_wisconsin"):
        table = pd.read_csv(folder / f"{name}.csv")
        print_row(name, cv_error(classifier(), table.drop(columns="class"), table["class"]))


PARTS = {part.__name__: part for part in (missing, unlabelled, outliers, tables)}

if __name__ == "__main__":
    args = arguments(__doc__, PARTS)
    for name in args.only:
        PARTS[name](args.data)
