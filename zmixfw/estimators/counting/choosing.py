"""From a search on a sample to one clustering of all the rows."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import add
from typing import NamedTuple

import attrs
import numpy as np

from zmixfw.arrays import Array
from zmixfw.compute.rows import Batch
from zmixfw.data.schema import Schema
from zmixfw.engine import Problem
from zmixfw.engine.clusters import rough_groups
from zmixfw.engine.numbering import numbered
from zmixfw.engine.starter import FOR_CLUSTERS
from zmixfw.estimators import setup
from zmixfw.estimators.counting.families import Family, default_families
from zmixfw.estimators.counting.grid import Cell, Grid, are_sound
from zmixfw.estimators.criteria import CRITERIA, Figures
from zmixfw.estimators.fitted import Choice, Fitted
from zmixfw.estimators.training import Options, train
from zmixfw.kernels import Kernel
from zmixfw.model import MixtureModel
from zmixfw.survey import Survey

CLUSTER_ROWS = 3  # no count is tried that leaves fewer to a cluster on average


class Wanted(NamedTuple):
    """What to choose among. With no `families`, the rows decide which are tried."""

    counts: Sequence[int]
    families: Sequence[Kernel]
    criterion: str


def train_best(wanted: Wanted, options: Options, schema: Schema, survey: Survey) -> Fitted:
    named, copies = list(map(Family.of, wanted.families)) or default_families(survey), survey.copies
    families, criterion = [own.kernel for own in named], CRITERIA[wanted.criterion]
    # Copies of a row are no evidence for more clusters.
    distinct = attrs.evolve(survey, weights=survey.weights / copies, totals=survey.totals / copies)
    grid = _searched(wanted, named, options, schema, distinct)
    if not grid.cells:  # every count was refused, and training says why
        return train(options.replace(kernel=families[0], n_kernels=wanted.counts[0]), schema, survey)

    cells = grid.ranked()
    if survey.totals.sum() > 1.001 * survey.weights.sum():
        cells = [_on_all_rows(grid, cell, survey, copies) for cell in _finalists(grid, distinct.totals.sum())]
    fits: dict[tuple[int, int], Fitted] = {}
    # Training to the end may change a cell's standing.
    while (key := ((best := min(cells, key=lambda own: own.rank)).family, best.n_kernels)) not in fits:
        problem = grid.problem(*key)
        start = problem.model(numbered(problem, problem.expect(best.point)).point)
        fits[key] = train(
            options.replace(kernel=families[best.family], n_kernels=best.n_kernels, init=start),
            schema,
            survey,
        )
        trained = _measured(best, fits[key].model, fits[key].n_parameters, survey, criterion, copies)
        cells = [trained if cell is best else cell for cell in cells]

    cells = sorted(
        (cell for cell in cells if cell.is_sound or cell is best), key=lambda own: (own.n_kernels, own.family)
    )
    table = {
        "kernel": np.array([named[cell.family].name for cell in cells]),
        "n_kernels": np.array([cell.n_kernels for cell in cells]),
        "log_likelihood": np.array([cell.figures.log_likelihood for cell in cells]),
        "n_parameters": np.array([cell.figures.n_parameters for cell in cells]),
        **{name: np.array([own(cell.figures) for cell in cells]) for name, own in CRITERIA.items()},
    }
    clusters = f"{best.n_kernels} cluster{'s' * (best.n_kernels > 1)}"
    winner = named[best.family]
    words = f"{clusters} of {winner.name}{winner.note}; best of {len(cells)} by {wanted.criterion}"
    words += ", counting repeated rows as one" * (copies > 1)
    return attrs.evolve(fits[key], choice=Choice(words, families[best.family], options.constraint, table))


def _searched(
    wanted: Wanted, families: Sequence[Family], options: Options, schema: Schema, survey: Survey
) -> Grid:
    sample, kernels = survey.sample(), [setup.kernel_for(own.kernel, schema.columns) for own in families]
    groups = rough_groups(setup.screened(kernels[-1], survey).embed(survey), survey)
    problems = []
    for kernel in (setup.bind(own, survey, own.fewest_kernels, groups) for own in kernels):
        problems.append(
            Problem(
                rows=sample.rows,
                survey=sample,
                kernel=kernel,
                constraint=options.constraint,
                n_kernels=1,
                classes=schema.classes,
                class_prior=np.ones(1),
                frozen=setup.frozen_names(options.frozen, kernel),
                seed=options.seed,
            )
        )
    most = max(min(len(survey.X), survey.totals.sum() / CLUSTER_ROWS), wanted.counts[0])
    kinds = (FOR_CLUSTERS if options.init == "auto" else [str(options.init)]) * options.n_init
    counts = [count for count in wanted.counts if count <= most]
    usual, spare = ([i for i, own in enumerate(families) if own.is_spare == side] for side in (False, True))
    shared = kinds[: options.n_init], CRITERIA[wanted.criterion], options.report
    (grid := Grid(problems, usual, counts, *shared)).search()
    if spare and grid.cells:
        fewer = [count for count in counts if count < grid.ranked()[0].n_kernels]
        (second := Grid(problems, spare, fewer, *shared)).search()
        grid.cells |= second.cells
    return grid


def _finalists(grid: Grid, n_rows: float) -> list[Cell]:
    """The best on the sample, their neighbours, and those that all the rows are likeliest to favour."""

    def foreseen(cell: Cell) -> float:
        likelihood, size, doubt, sampled = cell.figures
        return grid.criterion(
            Figures((likelihood - size / 2) * n_rows / sampled, size, doubt * n_rows / sampled, n_rows)
        )

    best, sound = grid.ranked()[0], [cell for cell in grid.ranked() if cell.is_sound]
    near = [
        cell for count in range(best.n_kernels - 2, best.n_kernels + 3) for cell in grid.ranked(count)[:1]
    ]
    cells = [*grid.ranked()[:2], *near, *sorted(sound, key=foreseen)[:3]]
    return list({(cell.family, cell.n_kernels): cell for cell in cells}.values())


def _on_all_rows(grid: Grid, cell: Cell, survey: Survey, copies: float) -> Cell:
    problem, point = (
        grid.problem(cell.family, cell.n_kernels).replace(rows=survey.rows, survey=survey),
        cell.point,
    )
    for _ in range(2):
        point = problem.maximise(problem.expect(point))
    grid.report()
    return _measured(
        cell._replace(point=point),
        problem.model(point),
        cell.figures.n_parameters,
        survey,
        grid.criterion,
        copies,
    )


def _measured(
    cell: Cell,
    model: MixtureModel,
    size: int,
    survey: Survey,
    criterion: Callable[[Figures], float],
    copies: float,
) -> Cell:
    likelihood, doubt, *members = survey.rows.reduce(partial(_sums, model), add) / copies
    figures = Figures(float(likelihood), size, float(doubt), float(survey.totals.sum() / copies))
    is_sound = are_sound(model.kernel, model.params, np.array(members), cell.shares @ survey.counts)
    return cell._replace(figures=figures, score=criterion(figures), is_sound=is_sound)


def _sums(model: MixtureModel, batch: Batch) -> Array:
    weights = np.ones(len(batch.X)) if batch.weights is None else batch.weights
    shares = model.kernel_posterior(batch.X)
    members = np.bincount(shares.argmax(axis=1), weights, model.n_kernels)
    return np.array([weights @ model.log_density(batch.X), -weights @ np.log(shares.max(axis=1)), *members])
