"""Write the format 1 files of tests/saved/1, and what they predict. Run it with release 0.1.0 installed."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold

from zmixfw import Mixture, MixtureClassifier, MixtureClassifierCV, load, save
from zmixfw.cli.app import run
from zmixfw.constraints import FixedZ
from zmixfw.kernels import FactorAnalyser, Product, StudentT
from zmixfw.trainers import LambdaAveraging

folder = Path(sys.argv[1])
rng = np.random.default_rng(0)
y = np.array(["cat", "dog", "yak"])[np.arange(90) % 3]
table = pd.DataFrame(rng.normal(size=(90, 2)) + 2 * (np.arange(90) % 3)[:, None], columns=["a", "b"]).round(3)
table = table.assign(count=rng.poisson(3, 90), still=7.0, colour=rng.choice(["red", "blue"], 90), kind=y)
table.loc[::13, "a"] = np.nan
table.to_csv(folder / "rows.csv", index=False)
frame, array = table.drop(columns="kind"), table.iloc[:, :4].to_numpy()


def classifier(n_kernels=3, **options):
    return MixtureClassifier(n_kernels, n_init=1, max_iter=3, tol=0, random_state=0, **options)


families = {name: name for name in ("full", "tied", "diagonal", "spherical", "student-t", "factor")}
families |= {"student-4": StudentT(dof=4), "ppca": FactorAnalyser(n_factors=1, isotropic=True)}
schemes = {name: name for name in ("shared", "separate", "aprbf", "bayesian")}
schemes["fixed-z"] = FixedZ(z=[[1, 1, 0], [0, 1, 1], [0, 0, 1]])
fits = {
    **{name: classifier(kernel=own).fit(array, y) for name, own in families.items()},
    **{name: classifier(constraint=own).fit(array, y) for name, own in schemes.items()},
    **{name: classifier(trainer=name).fit(array, y) for name in ("em", "gem", "hard")},
    "split": classifier(2, constraint="shared", trainer="split").fit(array, y),
    "averaged": classifier(constraint="aprbf", trainer=LambdaAveraging(lams=[0, 0.5])).fit(array, y),
    "mixture": Mixture("auto", max_kernels=3, random_state=0).fit(array),
    "frame": classifier(class_prior={"cat": 0.5, "dog": 0.3, "yak": 0.2}, unlabeled="?").fit(frame, y),
    "product": classifier(kernel=Product(parts=[("categorical", ["count"])], rest="spherical")).fit(frame, y),
    "categorical": classifier(kernel="categorical").fit(frame[["count", "colour"]], y),
    "tuned": MixtureClassifierCV(cv=KFold(2), random_state=0).fit(frame, y),
    "stream": classifier().partial_fit(array[:60], y[:60], np.unique(y)).partial_fit(array[60:], y[60:]),
    "checkpoint": MixtureClassifier(3, random_state=0).fit(array, y, callback=lambda at: at.iteration == 2),
}
for name, fitted in fits.items():
    save(fitted, folder / f"{name}.zmix")
save(fits["full"].model_, folder / "bare.zmix")
run(
    [
        "fit",
        str(folder / "rows.csv"),
        "--label",
        "kind",
        "--missing",
        "gone",
        "--out",
        str(folder / "cli.zmix"),
    ]
)
outputs = {}
for name in [*fits, "cli"]:
    fitted = load(folder / f"{name}.zmix")
    rows = (frame[fitted.columns_.names] if fitted.columns_.from_frame else array)[:8]
    methods = [own for own in ("predict_proba", "score_samples", "bic") if hasattr(fitted, own)]
    outputs[name] = {own: np.asarray(getattr(fitted, own)(rows)).tolist() for own in methods}
(folder / "outputs.json").write_text(json.dumps(outputs) + "\n")
