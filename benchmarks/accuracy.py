"""Both classifiers, with no settings, beside scikit-learn's, and CatBoost if it is installed.

All see the same five folds, and all may use every core. The peers get text columns one-hot.
"""

from importlib.util import find_spec

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from benchmarks.common import FOLDS, arguments, print_header, print_row, seconds
from zmixfw import MixtureClassifier, MixtureClassifierCV

NUMERIC = """clouds phoneme satimage pima ionosphere vowel vehicle segment glass waveform pendigits spambase
wine_quality_red"""
MIXED = "german crx saheart splice chess"
OURS = ("default", "tuned")


def classifiers(d):
    grid = {"svc__C": [1, 10, 100], "svc__gamma": [0.25 / d, 1 / d, 4 / d]}
    found = {
        "default": MixtureClassifier(random_state=0),
        "tuned": MixtureClassifierCV(n_jobs=-1, random_state=0),
        "SVM": GridSearchCV(make_pipeline(StandardScaler(), SVC()), grid, cv=3, n_jobs=-1),
        "logistic": make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)),
        "forest": RandomForestClassifier(n_jobs=-1, random_state=0),
        "boosting": HistGradientBoostingClassifier(random_state=0),
    }
    if find_spec("catboost"):
        from catboost import CatBoostClassifier

        found["CatBoost"] = CatBoostClassifier(random_seed=0, verbose=0, allow_writing_files=False)
    return found


def measure(classifier, X, y, train, test):
    """Error in percent, log loss, and seconds to fit."""
    time, loss = seconds(lambda: classifier.fit(X.iloc[train], y[train])), np.nan
    if hasattr(classifier, "predict_proba"):
        loss = log_loss(y[test], classifier.predict_proba(X.iloc[test]), labels=classifier.classes_)
    return 100 * np.mean(classifier.predict(X.iloc[test]).ravel() != y[test]), loss, time


def compare(path):
    """For each classifier, its mean error and log loss, and its total seconds."""
    X = pd.read_csv(path)
    y, coded = X.pop("class").to_numpy(), pd.DataFrame(pd.get_dummies(X).to_numpy(float))
    folds = [
        [
            measure(classifier, X if name in OURS else coded, y, *fold)
            for name, classifier in classifiers(coded.shape[1]).items()
        ]
        for fold in FOLDS.split(X, y)
    ]
    return np.mean(folds, axis=0) * [1, 1, len(folds)]


def main():
    args = arguments(__doc__, [*NUMERIC.split(), *MIXED.split()])
    for group in (NUMERIC, MIXED):
        if not (names := [name for name in group.split() if name in args.only]):
            continue
        print_header("Error %", *classifiers(1))
        table = []
        for name in names:
            table.append(compare(args.data / f"{name}.csv"))
            print_row(name, *table[-1][:, 0])
        errors, losses, times = np.mean(table, axis=0).T
        print_row("mean", *errors)
        print_row("mean log loss", *("" if np.isnan(loss) else f"{loss:.3f}" for loss in losses))
        print_row("total seconds", *(times * len(table)).round().astype(int))


if __name__ == "__main__":
    main()
