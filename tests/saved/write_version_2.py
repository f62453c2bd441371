"""Write the format 2 files of tests/saved/2, and what they predict. Run it with commit a37c4ec installed."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from zmixfw import Mixture, MixtureClassifier, MixtureClassifierCV, MixtureImputer, load, save
from zmixfw.cli.app import run
from zmixfw.kernels import Categorical, Finding, Pool, Product, Screened, Transformed
from zmixfw.trainers import LambdaAveraging

folder = Path(sys.argv[1])
rng, group = np.random.default_rng(0), np.arange(180) % 3
y = np.array(["cat", "dog", "yak"])[group]
table = pd.DataFrame(
    {
        "size": rng.normal(2 * group),
        "count": rng.poisson(4 + group),
        "spent": np.where(rng.random(180) < 0.2 + 0.2 * group, 0, rng.normal(300, 50, 180)),
        "income": rng.lognormal(2 * group, 0.8),
        "age": rng.normal(40, 5, 180).round(),
        "still": 7.0,
        "colour": rng.choice(["red", "blue"], 180),
        "kind": y,
    }
)
# The first 30 rows, whose answers are kept, have gaps and spikes. Wild cells and sentinels come later.
table.loc[::13, "size"], table.loc[3::17, "count"] = np.nan, np.nan
table.loc[100, "size"], table.loc[40::20, "age"], table.loc[50, "colour"] = 1e5, -9999, "mauve"
table = table.join(pd.get_dummies(pd.Series(rng.choice([*"abc"], 180)), dtype=float))
table.to_csv(folder / "rows.csv", index=False)
table = pd.read_csv(folder / "rows.csv")
frame, array = table.iloc[:, :7], table.iloc[:, :6].to_numpy()


def classifier(**options):
    return MixtureClassifier(3, n_init=1, max_iter=3, tol=0, random_state=0, **options)


families = {name: name for name in ("full", "diagonal", "student-t", "factor", "VEV", "transformed")}
families |= {
    "product": Product(parts=[("categorical", [1]), (Transformed(family="diagonal"), [3, 2])]),
    "mapped-product": Transformed(family=Product(parts=[("diagonal", [1, 3])])),
    "pool": Pool(parts=[("uniform", 1)]),
    "screened": Screened(family="tied", findings={4: Finding(sentinels={-9999: 0.05})}),
}
one_hot = table[["size", "a", "b", "c"]]
fits = {
    **{name: classifier(kernel=family).fit(array, y) for name, family in families.items()},
    "frame": classifier().fit(frame, y),
    "mapped-frame": classifier(kernel="transformed").fit(frame, y),
    "plain": classifier().fit(table[["count"]], y),
    "exclusive": classifier(kernel=Categorical(exclusive=True)).fit(table[["a", "b", "c"]], y),
    "averaged": classifier(constraint="aprbf", trainer=LambdaAveraging(lams=[0, 0.5])).fit(array, y),
    "default": MixtureClassifier(random_state=0).fit(frame, y),
    "tuned": MixtureClassifierCV(cv=2, random_state=0).fit(frame, y),
    "clusters": Mixture("auto", max_kernels=4, random_state=0).fit(frame),
    "logs": Mixture("auto", random_state=0).fit(table[["income", "count"]]),
    "one-hot": Mixture("auto", max_kernels=3, random_state=0).fit(one_hot),
    "stream": classifier().partial_fit(array[:120], y[:120], np.unique(y)).partial_fit(array[120:], y[120:]),
    "checkpoint": MixtureClassifier(3, random_state=0).fit(array, y, callback=lambda at: at.iteration == 2),
}
fits["started"] = classifier(init=fits["full"].model_).fit(array, y)
for name, fitted in fits.items():
    save(fitted, folder / f"{name}.zmix")
save(fits["transformed"].model_, folder / "bare.zmix")
save(MixtureImputer(Mixture(2), random_state=0).fit(array), folder / "imputer.zmix")
run(["fit", str(folder / "rows.csv"), "--label", "kind", "--out", str(folder / "cli.zmix")])
outputs = {"bare": load(folder / "bare.zmix").class_posterior(array[:30]).tolist()}
for name in [*fits, "cli"]:
    fitted = load(folder / f"{name}.zmix")
    rows = table[fitted.columns_.names] if fitted.columns_.from_frame else array
    outputs[name] = fitted.predict_proba(rows[:30]).round(12).tolist()
(folder / "outputs.json").write_text(json.dumps(outputs) + "\n")
