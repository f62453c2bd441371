"""Where does sharing help? Each scheme with equally many kernels, on whole sets and on few rows a class."""

import numpy as np
from sklearn.model_selection import StratifiedShuffleSplit, cross_val_score

from benchmarks.common import FOLDS, arguments, load, print_header, print_row
from zmixfw import MixtureClassifier

SCHEMES = {
    "separate": {"constraint": "separate"},
    "adaptive": {"constraint": "adaptive"},
    "λ-averaging": {"constraint": "aprbf", "trainer": "lambda-averaging"},
    "shared": {"constraint": "shared"},
    "bayesian": {"constraint": "bayesian"},
}
# The set, its training rows a class (None for five folds of all rows), and kernels a class.
CASES = [
    *((name, None, 2) for name in ("clouds", "pima", "ionosphere", "vehicle", "glass", "vowel", "segment")),
    ("phoneme", None, 6),
    *((name, rows, size) for name in ("letter", "vowel") for rows in (10, 30) for size in (1, 2)),
]


def main():
    folder = arguments(__doc__).data
    print_header("Set", "Rows a class", "Kernels", *SCHEMES)
    for name, rows, size in CASES:
        X, y = load(folder, name)
        n_classes = len(np.unique(y))
        cv = FOLDS if rows is None else StratifiedShuffleSplit(5, train_size=rows * n_classes, random_state=0)
        classifiers = (
            MixtureClassifier(size * n_classes, tol=1e-4, random_state=0, **own) for own in SCHEMES.values()
        )
        errors = (100 * (1 - cross_val_score(one, X, y, cv=cv, n_jobs=-1).mean()) for one in classifiers)
        print_row(name, rows or "all", size * n_classes, *(f"{error:.1f}" for error in errors))


if __name__ == "__main__":
    main()
