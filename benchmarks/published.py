"""Reproduce the method's published 5-fold errors: five sets, four schemes, every kernel count."""

import numpy as np
import pandas as pd
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.common import arguments, cv_error, load, print_header, print_row
from zmixfw import MixtureClassifier

FORMS = {
    "clouds": "full",
    "satimage": "full",
    "phoneme": "full",
    "pima": "spherical",
    "ionosphere": "spherical",
}


def classifier(name, method, n_kernels):
    options = (
        {"constraint": "aprbf", "trainer": method} if method == "lambda-averaging" else {"constraint": method}
    )
    first = LinearDiscriminantAnalysis(n_components=5) if name == "satimage" else StandardScaler()
    return make_pipeline(first, MixtureClassifier(n_kernels, kernel=FORMS[name], random_state=0, **options))


def main():
    args = arguments(__doc__, FORMS)
    published = pd.read_csv(args.data / "published_errors.csv")
    print_header("Set (kernel form)", "Scheme", "Kernels: ours (published)", "Our mean", "Published", "Gap")
    for name in args.only:
        X, y = load(args.data, name)
        for method, rows in published[published["set"] == name].groupby("method", sort=False):
            ours = [cv_error(classifier(name, method, count), X, y) for count in rows["kernels"]]
            cells = map("{}: {:.2f} ({:.2f})".format, rows["kernels"], ours, rows["error"])
            means = np.mean(ours), rows["error"].mean()
            print_row(
                f"{name} ({FORMS[name]})", method, ", ".join(cells), *means, f"{means[0] - means[1]:+.2f}"
            )


if __name__ == "__main__":
    main()
