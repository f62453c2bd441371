"""Time the PyTorch back end beside scikit-learn's GaussianMixture on the same device, in float32."""

import argparse
import os
import warnings
from functools import partial

os.environ["SCIPY_ARRAY_API"] = "1"  # SciPy reads it as it is imported

import numpy as np
import sklearn
import torch
from sklearn.mixture import GaussianMixture

from benchmarks.common import blobs, print_header, print_row, seconds
from benchmarks.iteration import step_seconds
from zmixfw import Mixture
from zmixfw.engine import Problem

SHAPES = [("full", 16, 32), ("diag", 128, 1024)]


def peer(form, count, X, **options):
    with sklearn.config_context(array_api_dispatch=True):
        GaussianMixture(count, covariance_type=form, init_params="random_from_data", **options).fit(X)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    n_rows, device = parser.parse_args().rows, "cuda" if torch.cuda.is_available() else "cpu"
    warnings.simplefilter("ignore")
    print_header(f"Form, d, M on {device}", "Iteration, ms", "scikit-learn", "Whole fit, s", "scikit-learn")
    for form, d, count in SHAPES:
        X = torch.as_tensor(blobs(n_rows, d, count)[0].astype(np.float32), device=device)
        ours = partial(Mixture, count, kernel=form, backend="torch", random_state=0)
        steps = {"max_iter": 5, "tol": 0}
        iterations = (
            step_seconds(
                partial(ours(trainer="em", init="rows", n_init=1, **steps).fit, X), Problem, "maximise"
            ),
            step_seconds(partial(peer, form, count, X, **steps), GaussianMixture, "_m_step"),
        )
        fits = seconds(partial(ours().fit, X)), seconds(partial(peer, form, count, X, random_state=0))
        print_row(f"{form}, {d}, {count}", *(1e3 * time for time in iterations), *fits)


if __name__ == "__main__":
    main()
