"""From a search on a sample to one clustering of all the rows."""

from collections.abc import Sequence
from functools import partial
from operator import add
from typing import Any, NamedTuple

import attrs
import numpy as np

from zmixfw.arrays import Array
from zmixfw.compute.rows import Batch
from zmixfw.data.schema import Schema
from zmixfw.encoding import EncodedModel, EncodedSurvey, Encoding
from zmixfw.engine import Problem
from zmixfw.fitting import setup
from zmixfw.fitting.fitted import Choice, Fitted
from zmixfw.fitting.layouts import Family, Layout
from zmixfw.fitting.preparation import prepare
from zmixfw.fitting.training import Options, train
from zmixfw.init.kmeans import rough_groups
from zmixfw.init.methods import FOR_CLUSTERS
from zmixfw.init.ordering import numbered
from zmixfw.kernels import Kernel
from zmixfw.model import MixtureModel
from zmixfw.selection.calibration import typicality_knots
from zmixfw.selection.criteria import CRITERIA, Figures
from zmixfw.selection.grid import RIVALS, Cell, Grid, are_sound
from zmixfw.selection.hypotheses import without_needless_hypothesis
from zmixfw.survey import Survey

MAX_SCATTERED = 0.2  # a background with more of the rows is a flat cluster, and no noise
CLUSTER_ROWS = 3  # no count is tried that leaves fewer to a cluster on average


class Wanted(NamedTuple):
    """What to choose among. With no `families`, the rows decide which are tried."""

    counts: Sequence[int]
    families: Sequence[Kernel]
    criterion: str


def train_best(wanted: Wanted, options: Options, schema: Schema, survey: Survey) -> Fitted:
    search = _Search(wanted, options, schema, survey)
    if wanted.families:
        search.run(list(map(Family.of, wanted.families)))
    else:
        search.run_layouts()
    grid, named, copies = search.grid, search.families, survey.copies
    if not grid.cells:  # every count was refused, and training says why
        return train(options.replace(kernel=named[0].kernel, n_kernels=wanted.counts[0]), schema, survey)

    cells = grid.ranked()
    if survey.totals.sum() > 1.001 * survey.weights.sum():
        cells = [search.on_all_rows(cell) for cell in _finalists(grid, survey.totals.sum() / copies)]
    fits: dict[tuple[int, int], Fitted] = {}
    # Training to the end may change a cell's standing.
    while (key := ((best := min(cells, key=lambda own: own.rank)).family, best.n_kernels)) not in fits:
        problem = grid.problem(*key)
        start = problem.model(numbered(problem, problem.expect(best.point)).point)
        start = EncodedModel.of(start, search.surveys[best.family].encoding)
        chosen = options.replace(kernel=named[best.family].kernel, n_kernels=best.n_kernels, init=start)
        fits[key] = fitted = without_needless_hypothesis(train(chosen, schema, survey), survey)
        model = MixtureModel(**{**fitted.model.fields(), "kernel": fitted.kernel})
        cells = [
            search.measured(best, model, fitted.n_parameters) if cell is best else cell for cell in cells
        ]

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
    knots = typicality_knots(fits[key], survey)
    choice = Choice(words, winner.kernel, options.constraint, table, typicality_knots=knots)
    return attrs.evolve(fits[key], choice=choice)


class _Search:
    """Grids of short fits, each under one reading of the columns, whose cells all compete."""

    def __init__(self, wanted: Wanted, options: Options, schema: Schema, survey: Survey) -> None:
        self.options, self.schema, self.survey = options, schema, survey
        most = max(min(len(survey.X), survey.totals.sum() / survey.copies / CLUSTER_ROWS), wanted.counts[0])
        self.counts = [count for count in wanted.counts if count <= most]
        kinds = (FOR_CLUSTERS if options.init == "auto" else [str(options.init)]) * options.n_init
        self.families, self.surveys = list[Family](), list[EncodedSurvey]()
        self.grid = Grid(
            [], [], [], self.counts, kinds[: options.n_init], CRITERIA[wanted.criterion], options.report
        )

    def _added(self, families: Sequence[Family]) -> list[int]:
        """Bind the families, and give them places in the grid."""
        options, copies, groups, place = self.options, self.survey.copies, None, len(self.families)
        for family in families[::-1]:  # the last is the most flexible, so its rough groups serve all
            kernel, encoded = prepare(
                family.kernel, self.schema.columns, self.survey, options.preprocess, options.hypotheses
            )
            # Copies of a row are no evidence for more clusters.
            distinct = attrs.evolve(encoded, weights=encoded.weights / copies, totals=encoded.totals / copies)
            groups = rough_groups(kernel.embed(distinct), distinct) if groups is None else groups
            kernel, sample = (
                setup.bind(kernel, distinct, kernel.tags.fewest_kernels, groups),
                distinct.sample(),
            )
            problem = Problem(
                rows=sample.rows,
                survey=sample,
                kernel=kernel,
                constraint=options.constraint,
                n_kernels=1,
                classes=self.schema.classes,
                class_prior=np.ones(1),
                frozen=setup.frozen_names(options.frozen, kernel),
                seed=options.seed,
            )
            self.grid.problems.insert(place, problem)
            self.grid.log_jacobians.insert(
                place, float(sample.weights @ encoded.encoding.log_jacobian(self.survey.X))
            )
            self.families.insert(place, family)
            self.surveys.insert(place, encoded)
        return list(range(len(self.families) - len(families), len(self.families)))

    def _grid(self, families: Sequence[Family], **changes: Any) -> Grid:
        return attrs.evolve(self.grid, searched=self._added(families), cells={}, visited=set(), **changes)

    def run(self, families: Sequence[Family], earlier: Sequence[Cell] = (), **changes: Any) -> None:
        grid = self._grid(families, **changes)
        grid.carry_over(earlier)
        grid.scan()
        grid.refine()
        self.grid.cells |= grid.cells

    def run_layouts(self) -> None:
        """Scan under the first reading, keep each change that fits its clusters better, and search again."""
        if not self.options.preprocess:
            self.run(Layout(self.survey).families())
            return
        first = layout = Layout.first(self.survey)
        (first_grid := self._grid(first.families())).scan()
        self.grid.cells |= first_grid.cells
        if not self.grid.cells:
            return
        for change in first.changes():
            other = attrs.evolve(layout, **change)
            (grid := self._grid(other.families(self._leading_forms(1)))).carry_over(self._leaders())
            if grid.cells and grid.ranked()[0].rank[:2] < self.grid.ranked()[0].rank[:2]:
                layout, self.grid.cells = other, self.grid.cells | grid.cells
        if layout is first:
            first_grid.refine()
            self.grid.cells |= first_grid.cells
            self._try_background(layout)
        else:
            counts = [count for count in self.counts if count <= 3 * self.grid.ranked()[0].n_kernels + 3]
            self.run(
                layout.families({*self._leading_forms(RIVALS), "EEE", "VVI", "VVV"}),
                self._leaders(),
                counts=counts,
            )

    def _try_background(self, layout: Layout) -> None:
        """It stands in for clusters that only gather scattered rows, so it must not add to their number."""
        families = attrs.evolve(layout, background=True).families(self._leading_forms(1))
        counts = [count for count in self.counts if 1 < count <= self.grid.ranked()[0].n_kernels]
        if families and counts:
            (grid := self._grid(families, counts=counts, kinds=self.grid.kinds[:1])).scan()
            for key, cell in grid.cells.items():
                if cell.point.weights[0, 0] < MAX_SCATTERED:
                    self.grid.cells[key] = cell

    def _leading_forms(self, count: int) -> list[str]:
        return list(dict.fromkeys(self.families[cell.family].form for cell in self.grid.ranked()))[:count]

    def _leaders(self) -> list[Cell]:
        """The best cell at each count, up to the best of all or to 2."""
        most = max(self.grid.ranked()[0].n_kernels, 2)
        return [cell for count in self.counts if count <= most for cell in self.grid.ranked(count)[:1]]

    def on_all_rows(self, cell: Cell) -> Cell:
        survey, point = self.surveys[cell.family], cell.point
        problem = self.grid.problem(cell.family, cell.n_kernels).replace(rows=survey.rows, survey=survey)
        for _ in range(2):
            point = problem.maximise(problem.expect(point))
        self.grid.report()
        return self.measured(cell._replace(point=point), problem.model(point), cell.figures.n_parameters)

    def measured(self, cell: Cell, model: MixtureModel, size: int) -> Cell:
        """The cell with the figures of a model of Z, on all the rows."""
        survey, encoding = self.survey, self.surveys[cell.family].encoding
        likelihood, doubt, *members = survey.rows.reduce(partial(_sums, model, encoding), add) / survey.copies
        figures = Figures(float(likelihood), size, float(doubt), float(survey.totals.sum() / survey.copies))
        is_sound = are_sound(model.kernel, model.params, np.array(members), cell.shares @ survey.counts)
        return cell._replace(figures=figures, score=self.grid.criterion(figures), is_sound=is_sound)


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


def _sums(model: MixtureModel, encoding: Encoding, batch: Batch) -> Array:
    weights, Z = np.ones(len(batch.X)) if batch.weights is None else batch.weights, encoding.encode(batch.X)
    shares, log_densities = model.kernel_posterior(Z), model.log_density(Z) + encoding.log_jacobian(batch.X)
    members = np.bincount(shares.argmax(axis=1), weights, model.n_kernels)
    return np.array([weights @ log_densities, -weights @ np.log(shares.max(axis=1)), *members])
