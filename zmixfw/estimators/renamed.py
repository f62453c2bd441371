"""scikit-learn's names for what has another name here."""

from collections.abc import Iterable

START = "init=MixtureModel(...)"
RENAMED = {
    "n_components": "n_kernels",
    "covariance_type": "kernel",
    "reg_covar": "the kernel's prior_strength, as in kernel=FullGaussian(prior_strength=5)",
    "init_params": "init",
    "means_init": START,
    "weights_init": START,
    "precisions_init": START,
    "verbose_interval": "verbose, or a callback in fit",
    "priors": "class_prior",
    "class_weight": "class_prior",
}


def check_option_names(estimator: str, names: Iterable[str], error: type[Exception]) -> None:
    for name in (name for name in names if name in RENAMED):
        raise error(f"{estimator} has no option {name!r}. In its place, use {RENAMED[name]}.")
