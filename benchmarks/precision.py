"""Time one EM iteration on float32 rows beside the same rows in float64, and compare whole fits."""

import warnings
from functools import partial

import numpy as np
from scipy.stats import gmean

from benchmarks.common import blobs, interleaved, print_header, print_row
from benchmarks.iteration import SHAPES, ours, peak_megabytes, step_seconds
from zmixfw import Mixture
from zmixfw.engine import Problem


def iteration_seconds(form, X, count):
    return step_seconds(ours(form, X, count, 9), Problem, "maximise")


def main():
    warnings.simplefilter("ignore")
    print_header(
        "Form, rows, d, M",
        "float64 ms",
        "float32 ms",
        "Speed-up",
        "Peak MB: 64, 32",
        "Gap in a whole fit, a row",
    )
    ratios = []
    for shape in [*SHAPES, ("diagonal", 20_000, 768, 32)]:
        form, n_rows, d, count = shape
        single = blobs(n_rows, d, count)[0].astype(np.float32)
        both = {"double": single.astype(float), "single": single}
        ours(form, single, count, 1)()  # compiles
        times = interleaved({name: partial(iteration_seconds, form, X, count) for name, X in both.items()})
        peaks = [peak_megabytes(ours(form, X, count, 1)) for X in both.values()]
        scores = [
            Mixture(count, kernel=form, n_init=1, random_state=0).fit(X).score(single) for X in both.values()
        ]
        ratios.append(times["double"] / times["single"])
        milliseconds = (f"{1e3 * seconds:.0f}" for seconds in times.values())
        print_row(
            ", ".join(map(str, shape)),
            *milliseconds,
            f"{ratios[-1]:.2f}×",
            "{}, {}".format(*peaks),
            f"{np.ptp(scores):.0e}",
        )
    print(f"\nGeometric mean: {gmean(ratios):.2f}×")


if __name__ == "__main__":
    main()
