"""Clustering with no settings, beside R's mclust where that is installed."""

import subprocess
import time

import numpy as np
from sklearn.metrics import adjusted_rand_score
from threadpoolctl import threadpool_limits

from benchmarks.common import arguments, blobs, interleaved, load, print_header, print_row, seconds
from zmixfw import Mixture
from zmixfw.kernels import FORMS

MCLUST = """
suppressMessages(library(mclust))
table <- read.csv(commandArgs(TRUE)[1]); X <- table[names(table) != "class"]
took <- system.time(fit <- Mclust(X, verbose = FALSE))
told <- Mclust(X, G = length(unique(table$class)), verbose = FALSE)
scores <- sapply(list(fit, told), function(own) adjustedRandIndex(own$classification, table$class))
cat(paste0(fit$modelName, ",", fit$G), scores, -fit$bic, took[1] + took[2])
"""


def mclust(path):
    """Its choice, then its ARI alone and when told the count, its BIC and its CPU seconds."""
    command = ["Rscript", "-e", MCLUST.strip().replace("\n", "; "), path]
    try:  # with some BLAS builds, it never ends on one of the sets
        done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    except (OSError, subprocess.SubprocessError):
        return "not run", [np.nan] * 4
    choice, *figures = done.stdout.split()
    return choice, [np.nan if own == "NA" else float(own) for own in figures]


def real_sets(data):
    figures = ["ARI", "ARI, told the count", "BIC, no prior", "CPU s"]
    print_header("Set", "Choice", *figures, "mclust's choice", *figures)
    Mixture("auto").fit(blobs(3000, 4, 3)[0])  # loads what a first fit loads
    rows = []
    for path in sorted((data / "clusters").glob("*.csv")):
        X, y = load(path.parent, path.stem)
        with threadpool_limits(1):
            start = time.process_time()
            chosen = Mixture("auto", random_state=0).fit(X)
            took = time.process_time() - start
            told = Mixture(len(np.unique(y)), random_state=0).fit_predict(X)
            plain = [form(prior_strength=0) for form in FORMS.values()]
            bic = Mixture("auto", kernel=plain, criterion="bic", random_state=0).fit(X).bic(X)
        ours = [adjusted_rand_score(y, chosen.predict(X)), adjusted_rand_score(y, told), bic, took]
        choice, theirs = mclust(path)
        print_row(
            path.stem,
            f"{chosen.bic_table_['kernel'][chosen.bic_table_['chosen'].argmax()]},{chosen.n_kernels_}",
            *ours,
            choice,
            *theirs,
        )
        rows.append([ours, theirs])
    ours, theirs = np.transpose(rows, (1, 2, 0))
    summaries = ([f"{own[0].mean():.3f}", f"{own[1].mean():.3f}", "", own[3].sum()] for own in (ours, theirs))
    print_row("Mean ARI, total time", *(cell for own in summaries for cell in ("", *own)))
    print(f"\nOur BIC is as good or better on {(ours[2] <= theirs[2] + 0.1).sum()} sets.")


def large(data):
    X, chosen = blobs(100_000, 10, 8)[0], Mixture("auto", random_state=0)
    times = interleaved(
        {
            "auto": lambda: seconds(lambda: chosen.fit(X)),
            "one": lambda: seconds(lambda: Mixture(8, random_state=0).fit(X)),
        }
    )
    print(f"\n100,000 × 10, 8 groups: {chosen.choice_}, in {times['auto'] / times['one']:.1f} times one fit.")


if __name__ == "__main__":
    parts = {"sets": real_sets, "large": large}
    options = arguments(__doc__, parts)
    for name in options.only:
        parts[name](options.data)
