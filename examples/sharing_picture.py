"""Draw docs/sharing.png: three kernels for two classes, under three schemes."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from zmixfw import MixtureClassifier
from zmixfw.constraints import Separate
from zmixfw.plots import plot_kernels


def draw(n_rows, rng):
    """Titsias and Likas's example: the classes overlap fully at 7, and only just near 2."""
    y = rng.integers(2, size=n_rows)
    centres = np.where(y, rng.choice([1.5, 7], n_rows), rng.choice([2.3, 4, 7], n_rows))
    X = np.column_stack([centres, np.ones(n_rows)]) + np.sqrt(0.08) * rng.normal(size=(n_rows, 2))
    return X, np.array(["class 1", "class 2"])[y]


rng = np.random.default_rng(0)
train, test = draw(1500, rng), draw(20_000, rng)
schemes = {
    # Its likeliest solution. By default, a classifier would prefer a start that classifies better.
    "Shared": {"constraint": "shared", "init": "kmeans", "n_init": 1},
    "Separate": {"constraint": Separate(sizes=[1, 2])},
    "Learned sharing (Z*)": {},
}
figure = Figure(figsize=(13, 2.3), layout="constrained")
for ax, (title, options) in zip(figure.subplots(1, 3), schemes.items(), strict=True):
    fitted = MixtureClassifier(3, kernel="spherical", random_state=0, **options).fit(*train)
    ax.set(xlim=(0.3, 8.2), ylim=(-0.9, 2.9))
    plot_kernels(fitted, *train, ax=ax)
    ax.set(title=f"{title}: {1 - fitted.score(*test):.0%} error", xlabel="", ylabel="", xticks=[], yticks=[])
    ax.get_legend().set_visible(not options)
figure.savefig(Path(__file__).parents[1] / "docs" / "sharing.png", dpi=100)
