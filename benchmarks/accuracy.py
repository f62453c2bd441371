"""MixtureClassifierCV, with no settings, beside a tuned SVM, a random forest and gradient boosting.

All see the same five folds, and all may use every core.
"""

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from benchmarks.common import FOLDS, arguments, load, print_header, print_row, seconds
from zmixfw import MixtureClassifierCV

SETS = """clouds phoneme satimage pima ionosphere vowel vehicle segment glass waveform pendigits spambase
wine_quality_red"""


def classifiers(d):
    grid = {"svc__C": [1, 10, 100], "svc__gamma": [0.25 / d, 1 / d, 4 / d]}
    return {
        "zmixfw": MixtureClassifierCV(n_jobs=-1, random_state=0),
        "SVM": GridSearchCV(make_pipeline(StandardScaler(), SVC()), grid, cv=3, n_jobs=-1),
        "forest": RandomForestClassifier(n_jobs=-1, random_state=0),
        "boosting": HistGradientBoostingClassifier(random_state=0),
    }


def measure(classifier, X, y, train, test):
    """Error in percent, log loss, and seconds to fit."""
    time = seconds(lambda: classifier.fit(X[train], y[train]))
    has_chances = hasattr(classifier, "predict_proba")
    loss = (
        log_loss(y[test], classifier.predict_proba(X[test]), labels=classifier.classes_)
        if has_chances
        else np.nan
    )
    return 100 * (1 - classifier.score(X[test], y[test])), loss, time


def main():
    args, table = arguments(__doc__, SETS.split()), []
    errors = (f"{name} %" for name in classifiers(1))
    print_header("Set", *errors, "Log loss: zmixfw", "forest", "boosting", "Seconds: zmixfw", "SVM")

    def show(name, rows):
        print_row(
            name,
            *rows[:, 0],
            *(f"{loss:.3f}" for loss in rows[[0, 2, 3], 1]),
            *rows[:2, 2].round().astype(int),
        )

    for name in args.only:
        X, y = load(args.data, name)
        folds = [
            [measure(one, X, y, *fold) for one in classifiers(X.shape[1]).values()]
            for fold in FOLDS.split(X, y)
        ]
        table.append(np.mean(folds, axis=0) * [1, 1, len(folds)])
        show(name, table[-1])
    show("mean (seconds: total)", np.mean(table, axis=0) * [1, 1, len(table)])


if __name__ == "__main__":
    main()
