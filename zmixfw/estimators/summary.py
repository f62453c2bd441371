"""A fitted model in words and tables."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from html import escape
from typing import Any, Self

import numpy as np

from zmixfw.arrays import Array
from zmixfw.estimators.fitted import Fitted
from zmixfw.estimators.profiles import largest_kernels, profiles
from zmixfw.text import aligned, printable

KERNELS_SHOWN = 40
LINES_SHOWN = 60  # for all kernels together, but each gets at least three
FINDINGS_SHOWN = 8
NOTABLE_SHARE = 0.01
Block = str | Sequence[Sequence[Any]]


class Summary(str):
    """What `summary()` returns: text, which a notebook shows as tables.

    Attributes:
        profile: A dict of lists for a data frame, with an entry for each kernel and column: "kernel",
            "column", "level", "value" (a mean, or the level's share), "deviation", "overall" and "apart".

    Example:
        >>> print(Summary(["Two rows:", [["name", "size"], ["a", "10"], ["bc", "2"]]]))
        Two rows:
        <BLANKLINE>
        name  size
        a       10
        bc       2
    """

    __slots__ = ("blocks", "profile")
    blocks: Sequence[Block]
    profile: Mapping[str, list[Any]]

    def __new__(cls, blocks: Sequence[Block], profile: Mapping[str, list[Any]] | None = None) -> Self:
        texts = (printable(own) if isinstance(own, str) else f"\n{aligned(own)}\n" for own in blocks)
        summary = super().__new__(cls, "\n".join(texts).strip("\n"))
        summary.blocks, summary.profile = blocks, profile or {}
        return summary

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.blocks, self.profile)

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        def line(tag: str, cells: Sequence[Any]) -> str:
            return "<tr>" + "".join(f"<{tag}>{escape(printable(cell))}</{tag}>" for cell in cells) + "</tr>"

        parts = (
            f"<p>{escape(printable(own))}</p>"
            if isinstance(own, str)
            else f"<table>{line('th', own[0])}{''.join(line('td', row) for row in own[1:])}</table>"
            for own in self.blocks
        )
        # These classes keep notebooks from reading dollar signs as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def counted(number: int, thing: str) -> str:
    return f"{number:,} {thing}" + ("" if number == 1 else "es" if thing.endswith("s") else "s")


def classes_in_words(shares: Array, labels: Sequence[Any], most: int | None = None) -> str:
    """A kernel's classes from 1% up, the largest first."""
    notable = [k for k in np.argsort(-shares, kind="stable") if shares[k] >= min(NOTABLE_SHARE, shares.max())]
    words = [f"{labels[k]!r} {shares[k]:.0%}" for k in notable[:most]] + ["…"] * bool(most and notable[most:])
    return ", ".join(words) if shares.any() else "empty"


def summarise(fitted: Fitted, is_classifier: bool, X: Array | None) -> Summary:
    model, names, unit = fitted.model, fitted.schema.columns.names, "kernel" if is_classifier else "cluster"
    what = f"A classifier of {counted(model.n_classes, 'class')} with" if is_classifier else "A mixture of"
    rows = f"{counted(fitted.schema.weighed.n_rows, 'row')} and {counted(len(names), 'column')}"
    blocks: list[Block] = [f"{what} {counted(model.n_kernels, unit)}, fitted to {rows}."]
    blocks += [f"Chosen: {fitted.choice}."] if fitted.choice else []
    blocks += (
        []
        if fitted.converged
        else [f"Training has not converged after {counted(fitted.n_iter, 'iteration')}."]
    )
    found = [f"In {names[c]}: {own}." for c, own in fitted.seen.findings.items() if own.sets_cells_aside]
    blocks += found[:FINDINGS_SHOWN] + ["findings_ has more."] * bool(found[FINDINGS_SHOWN:])

    kernels, profile = largest_kernels(fitted, KERNELS_SHOWN), None
    with suppress(NotImplementedError):
        profile = _profile(fitted, kernels, X)
    table = [
        [
            unit,
            "rows",
            *["classes"] * is_classifier,
            *(["column", f"in this {unit}", "in all rows"] if profile else []),
        ]
    ]
    sizes, labels = model.weights @ model.class_prior, fitted.schema.classes.tolist()
    for place, j in enumerate(kernels.tolist()):
        heading = [
            str(j),
            f"{sizes[j]:.1%}",
            *[classes_in_words(model.class_given_kernel[j], labels, 3)] * is_classifier,
        ]
        count = min(len(names), max(LINES_SHOWN // len(kernels), 3))
        lines = (
            list(_lines(profile, slice(place * len(names), place * len(names) + count))) if profile else [[]]
        )
        table += [[*(heading if not i else [""] * len(heading)), *line] for i, line in enumerate(lines)]
    blocks.append(table)
    if len(kernels) < model.n_kernels:
        blocks.append(f"Left out: {counted(model.n_kernels - len(kernels), unit)} with fewer rows.")
    if not profile:
        blocks.append("The family has no sampler. Pass the rows to summary(X) for each one's profile.")
    return Summary(blocks, profile)


def _profile(fitted: Fitted, kernels: Array, X: Array | None) -> dict[str, list[Any]]:
    found, names = profiles(fitted, kernels, X), fitted.schema.columns.names
    order = np.argsort(-abs(found.apart).round(6), axis=1, kind="stable")
    figures = dict(zip(("value", "deviation", "level", "overall", "apart"), found, strict=True))
    return {
        "kernel": kernels.repeat(len(names)).tolist(),
        "column": [names[column] for column in order.ravel().tolist()],
        **{name: np.take_along_axis(own, order, axis=1).ravel().tolist() for name, own in figures.items()},
    }


def _lines(profile: Mapping[str, list[Any]], some: slice) -> Iterator[list[str]]:
    columns = (profile[name][some] for name in ("column", "level", "value", "deviation", "overall"))
    for name, level, value, deviation, overall in zip(*columns, strict=True):
        if level is not None:
            yield [str(name), f"{level!r} {value:.0%}", f"{overall:.0%}"]
        else:
            yield [
                str(name),
                f"{rounded(value, deviation)} ± {rounded(deviation, deviation)}",
                rounded(overall, deviation),
            ]


def rounded(value: float, deviation: float) -> str:
    """With as many digits as the deviation makes meaningful."""
    if not 0 < deviation < np.inf:
        return f"{value:.6g}"
    places = 1 - int(np.floor(np.log10(deviation)))
    return f"{round(value, max(places, 0)) + 0.0:.{max(places, 0)}f}" if -9 < places < 7 else f"{value:.4g}"
