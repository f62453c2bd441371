"""A fitted model in words and tables."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from html import escape
from typing import Any, Self

import numpy as np

from zmixfw.arrays import Array
from zmixfw.fitting.fitted import Fitted
from zmixfw.inspection.profiles import Groups, profiles, rows_from
from zmixfw.inspection.reliance import reliance
from zmixfw.kernels.gate import SLOPES
from zmixfw.text import aligned, counted, printable

KERNELS_SHOWN = 40
LINES_SHOWN = 60  # for all kernels together, but each gets at least three
FINDINGS_SHOWN = 8
COLUMNS_SHOWN = 10
NOTABLE_SHARE = 0.01
Block = str | Sequence[Sequence[Any]]


class Summary(str):
    """What `summary()` returns: text, which a notebook shows as tables.

    Attributes:
        profile: A dict of lists for a data frame, with an entry for each kernel and column: "kernel",
            "column", "level", "value" (a mean, or the level's share), "deviation", "overall" and "apart".
        reliance: For a classifier, by column: the mean divergence of its probabilities, in nats, when that
            column is shuffled.

    Example:
        >>> print(Summary(["Two rows:", [["name", "size"], ["a", "10"], ["bc", "2"]]]))
        Two rows:
        <BLANKLINE>
        name  size
        a       10
        bc       2
    """

    __slots__ = ("blocks", "profile", "reliance")
    blocks: Sequence[Block]
    profile: Mapping[str, list[Any]]
    reliance: Mapping[Any, float]

    def __new__(
        cls,
        blocks: Sequence[Block],
        profile: Mapping[str, list[Any]] | None = None,
        reliance: Mapping[Any, float] | None = None,
    ) -> Self:
        texts = (printable(block) if isinstance(block, str) else f"\n{aligned(block)}\n" for block in blocks)
        summary = super().__new__(cls, "\n".join(texts).strip("\n"))
        summary.blocks, summary.profile, summary.reliance = blocks, profile or {}, reliance or {}
        return summary

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.blocks, self.profile, self.reliance)

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        def line(tag: str, cells: Sequence[Any]) -> str:
            return "<tr>" + "".join(f"<{tag}>{escape(printable(cell))}</{tag}>" for cell in cells) + "</tr>"

        parts = (
            f"<p>{escape(printable(block))}</p>"
            if isinstance(block, str)
            else f"<table>{line('th', block[0])}{''.join(line('td', row) for row in block[1:])}</table>"
            for block in self.blocks
        )
        # These classes keep notebooks from reading dollar signs as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def classes_in_words(shares: Array, labels: Sequence[Any], most: int | None = None) -> str:
    """A kernel's classes from 1% up, the largest first."""
    notable = [k for k in np.argsort(-shares, kind="stable") if shares[k] >= min(NOTABLE_SHARE, shares.max())]
    words = [f"{labels[k]!r} {shares[k]:.0%}" for k in notable[:most]] + ["…"] * bool(most and notable[most:])
    return ", ".join(words) if shares.any() else "empty"


def summarise(fitted: Fitted, X: Array | None, class_posterior: Callable[[Array], Array] | None) -> Summary:
    """`class_posterior` is that of the classifier which the mixture belongs to, or None for a clustering."""
    is_classifier = class_posterior is not None
    model, unit = fitted.model, "kernel" if is_classifier else "cluster"
    blocks: list[Block] = [*_overall(fitted, is_classifier, unit)]
    relied_on = _reliance(fitted, X, class_posterior) if class_posterior else {}
    blocks += _reliance_in_words(relied_on)
    labels = fitted.schema.classes.tolist()
    if is_classifier and model.n_kernels > KERNELS_SHOWN:  # so many kernels say less than their classes do
        classes = Groups.of_classes(fitted, KERNELS_SHOWN)
        headings = [[repr(labels[k]), f"{model.class_prior[k]:.1%}"] for k in classes.numbers]
        blocks.append(_table(["class", "rows"], headings, _profile(fitted, classes, X)))

    kernels = Groups.of_kernels(fitted, KERNELS_SHOWN)
    headings = [
        [str(j), f"{size:.1%}", *[classes_in_words(shares, labels, 3)] * is_classifier]
        for j, size, shares in zip(kernels.numbers, kernels.sizes, kernels.classes, strict=True)
    ]
    profile = _profile(fitted, kernels, X)
    blocks.append(_table([unit, "rows", *["classes"] * is_classifier], headings, profile))
    if n_hidden := model.n_kernels - len(headings):
        blocks.append(f"Left out: {counted(n_hidden, unit)} with fewer rows.")
    if not profile:
        blocks.append("The family has no sampler. Pass the rows to summary(X) for each one's profile.")
    return Summary([*blocks, *_coefficients(fitted, unit)], profile, relied_on)


def _coefficients(fitted: Fitted, unit: str) -> Iterator[Block]:
    """Those of the gate, if there is one, against the first kernel."""
    model, columns = fitted.model, fitted.schema.columns
    if model.gate is None or model.n_kernels == 1:
        return
    slopes = model.params[SLOPES]
    kernels = range(1, min(model.n_kernels, KERNELS_SHOWN))
    rows = zip(model.gate.names(columns.names, columns.levels), (slopes - slopes[0]).T, strict=True)
    yield f"What each covariate adds to the log odds of a {unit} against {unit} 0:"
    yield [
        ["covariate", *(f"{unit} {j}" for j in kernels)],
        *([name, *(f"{values[j]:.4g}" for j in kernels)] for name, values in rows),
    ]


def _overall(fitted: Fitted, is_classifier: bool, unit: str) -> Iterator[str]:
    model, names = fitted.model, fitted.schema.columns.names
    what = f"A classifier of {counted(model.n_classes, 'class')} with" if is_classifier else "A mixture of"
    rows = f"{counted(fitted.schema.weighed.n_rows, 'row')} and {counted(len(names), 'column')}"
    yield f"{what} {counted(model.n_kernels, unit)}, fitted to {rows}."
    if fitted.choice:
        yield f"Chosen: {fitted.choice}."
    if not fitted.converged:
        is_chosen = is_classifier and fitted.choice and fitted.choice.trials and not fitted.checkpoint
        reason = ", which is as far as it was tried on held-out rows" if is_chosen else ""
        yield f"Training has not converged after {counted(fitted.n_iter, 'iteration')}{reason}."
    found = [f"In {names[c]}: {finding}." for c, finding in fitted.findings.items() if finding.is_notable]
    yield from found[:FINDINGS_SHOWN]
    if found[FINDINGS_SHOWN:]:
        yield f"findings_ has {counted(len(found) - FINDINGS_SHOWN, 'more column')}."


def _reliance(fitted: Fitted, X: Array | None, class_posterior: Callable[[Array], Array]) -> dict[Any, float]:
    """By column, the largest first. It goes by draws from the model, unless there are rows X."""
    if fitted.model.gate and X is None:
        return {}
    try:
        rows = rows_from(fitted, fitted.kernel_shares[None], None)[0] if X is None else X
        divergences = reliance(class_posterior, rows)
    except (NotImplementedError, ValueError):  # no sampler, or shuffled rows lie outside the family's support
        return {}
    if divergences is None:
        return {}
    names = fitted.schema.columns.names
    return {names[column]: float(divergences[column]) for column in np.argsort(-divergences, kind="stable")}


def _reliance_in_words(relied_on: Mapping[Any, float]) -> list[str]:
    if not (total := sum(relied_on.values())):
        return []
    notable = [
        f"{name} {part / total:.0%}" for name, part in relied_on.items() if part >= NOTABLE_SHARE * total
    ]
    words = f"It relies on: {', '.join(notable[:COLUMNS_SHOWN])}"
    if n_others := len(relied_on) - len(notable[:COLUMNS_SHOWN]):
        degree = "less" if notable[COLUMNS_SHOWN:] else "hardly at all"
        words += f", and {degree} on {counted(n_others, 'other column')}"
    return [f"{words}."] if notable else ["It relies on many columns, each by less than 1%."]


def _profile(fitted: Fitted, groups: Groups, X: Array | None) -> dict[str, list[Any]]:
    """Empty if there is nothing to go by."""
    try:
        found, names = profiles(fitted, groups.mixes, X), fitted.schema.columns.names
    except NotImplementedError:
        return {}
    order = np.argsort(-abs(found.apart).round(6), axis=1, kind="stable")
    if gate := fitted.model.gate:  # the model says nothing of how its covariates are distributed
        order = order[~np.isin(order, gate.columns)].reshape(len(order), -1)
    figures = dict(zip(("value", "deviation", "level", "overall", "apart"), found, strict=True))
    return {
        "kernel": groups.numbers.repeat(order.shape[1]).tolist(),
        "column": [names[column] for column in order.ravel().tolist()],
        **{
            name: np.take_along_axis(values, order, axis=1).ravel().tolist()
            for name, values in figures.items()
        },
    }


def _table(titles: list[str], headings: list[list[str]], profile: Mapping[str, list[Any]]) -> Block:
    if not profile:
        return [titles, *headings]
    table, width = [[*titles, "column", f"in this {titles[0]}", "in all rows"]], len(profile["column"])
    width //= len(headings)
    count = min(width, max(LINES_SHOWN // len(headings), 3))
    for place, heading in enumerate(headings):
        first, *others = _lines(profile, slice(place * width, place * width + count))
        table += [heading + first, *([""] * len(heading) + line for line in others)]
    return table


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
