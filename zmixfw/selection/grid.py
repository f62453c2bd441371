"""Short fits of several families at several counts, on a survey's sample. They share their starts."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import attrs
import numpy as np

from zmixfw.arrays import Array, Arrays, log, slices
from zmixfw.constraints.base import starting_r
from zmixfw.engine import Point, Problem, run
from zmixfw.init.methods import Starter
from zmixfw.init.split_merge import splits
from zmixfw.init.starts import improved, point_from, starting_resp
from zmixfw.kernels import Kernel
from zmixfw.kernels.shortcuts import evaluator_for
from zmixfw.selection.criteria import Figures
from zmixfw.softmax import softmax
from zmixfw.trainers import Squarem

FIRST_COUNTS = 5  # each is tried. Beyond them, counts grow by a factor, and the gaps are filled near the best
GROWTH = 1.5
REACH = 2
RIVALS = 4  # the families that go on to another count
TOL = 1e-3


class Cell(NamedTuple):
    """One family at one count. `shares` (M, s) are the posteriors, and `is_sound` if no cluster is void."""

    family: int
    point: Point
    shares: Array
    figures: Figures
    score: float
    is_sound: bool

    @property
    def n_kernels(self) -> int:
        return len(self.shares)

    @property
    def rank(self) -> tuple[bool, float, int]:
        """Lower is better. Rounding must not decide between families that coincide."""
        return not self.is_sound, round(self.score, 4), self.family


@attrs.define(eq=False, slots=False)
class Grid:
    """`problems` and `log_jacobians` have an entry for each family.

    `searched` numbers the families in play, and `kinds` names starts.
    """

    problems: list[Problem]
    log_jacobians: list[float]
    searched: Sequence[int]
    counts: Sequence[int]
    kinds: Sequence[str]
    criterion: Callable[[Figures], float]
    report: Callable[[], object]
    cells: dict[tuple[int, int], Cell] = attrs.field(factory=dict)
    visited: set[int] = attrs.field(factory=set)

    @cached_property
    def _starter(self) -> Starter:
        last = self.problems[self.searched[-1]]
        rng = np.random.default_rng(last.seed)
        return Starter(last.kernel.embed(last.survey), last.survey, np.ones((1, 1)), rng)

    def ranked(self, count: int | None = None) -> list[Cell]:
        cells = (cell for cell in self.cells.values() if count in (None, cell.n_kernels))
        return sorted(cells, key=lambda cell: cell.rank)

    def problem(self, family: int, count: int, steps: int = 0) -> Problem:
        return self.problems[family].replace(n_kernels=count, max_iter=steps, tol=TOL)

    def carry_over(self, cells: Sequence[Cell]) -> None:
        """Start the last family from clusters that another grid found, and give the best of them time."""
        for cell in cells:
            self._spread(cell.shares, self.searched[-1:], 0 if cell.n_kernels == 1 else 1)
        for cell in self.ranked()[:2]:
            self._go_on(cell.family, cell.point, 6)

    def scan(self) -> None:
        """Counts over the whole range, so that a dip at a small count cannot hide a deeper one."""
        last = 0.0
        for place, count in enumerate(self.counts):
            if place < FIRST_COUNTS or count >= GROWTH * last or count == self.counts[-1]:
                self._visit(last := count, is_probe=place >= FIRST_COUNTS and self._is_far(count))

    def refine(self) -> None:
        """Fill the gaps near the best count, and polish whichever is then the best."""
        polished = set()
        while self.cells and (best := self.ranked()[0]).n_kernels not in polished:
            if unseen := self._unseen_near(best.n_kernels):
                self._visit(unseen[0], is_probe=False)
            else:
                polished.add(best.n_kernels)
                self._polish(best)

    def _is_far(self, count: int) -> bool:
        return bool(self.cells) and count > GROWTH**2 * self.ranked()[0].n_kernels

    def _unseen_near(self, count: int) -> list[int]:
        """The middles of the gaps on either side, and then the close neighbours."""
        place = self.counts.index(count)
        seen = [p for p, own in enumerate(self.counts) if own in self.visited]
        ends = [p for p in seen if p < place][-1:] + [p for p in seen if p > place][:1]
        places = [*((place + end) // 2 for end in ends), *range(max(place - REACH, 0), place + REACH + 1)]
        return [self.counts[p] for p in places if p < len(self.counts) and p not in seen]

    def _visit(self, count: int, is_probe: bool) -> None:
        """The leading family tries several starts, and its rivals begin where it ends."""
        near = min(
            self.visited & {cell.n_kernels for cell in self.cells.values()},
            key=lambda own: abs(own - count),
            default=0,
        )
        self.visited.add(count)
        known, everyone = self.ranked(near), list(self.searched)[::-1]
        leaders = [cell.family for cell in known[:RIVALS]] if near > 1 else everyone
        # With many clusters, the family that spends least on each may pull ahead.
        leaders += [min(known, key=lambda cell: cell.figures.n_parameters).family] if known else []
        leaders = [family for family in dict.fromkeys(leaders) if self._allows(family, count)]
        if not leaders:
            return
        first = self.problem(leaders[0], count)
        kinds = self.kinds[: 1 if is_probe or count == 1 else None]
        starts = [starting_resp(first, self._starter, kind) for kind in kinds]
        steps = 0 if count == 1 else 1 if is_probe else 2
        for start in {own.tobytes(): own for own in starts}.values():
            self._fit(leaders[0], start, steps)
        if "flat" in kinds and count <= FIRST_COUNTS:  # what it finds may be invisible to the leading family
            self._spread(starts[kinds.index("flat")], everyone, 0)
        if near == count - 1 > 0 and not is_probe:
            # What a cut gains shows only in a family whose kernels share nothing.
            cell = min(known, key=lambda own: not self.problems[own.family].kernel.is_separable)
            for start in islice(splits(self.problem(cell.family, near), cell.point, self._starter.points), 1):
                self._spread(start, [known[0].family], steps)
        shares = starts[0] if is_probe or not self.ranked(count) else self.ranked(count)[0].shares
        rivals = (
            {*leaders[1:2], leaders[-1]} if is_probe else everyone if count <= FIRST_COUNTS - 1 else leaders
        )
        self._spread(
            shares, sorted(set(rivals) - {cell.family for cell in self.ranked(count)[:1]}), min(steps, 1)
        )
        for cell in self.ranked(count)[: 2 if steps == 2 else 0]:
            self._go_on(cell.family, cell.point, 6)

    def _polish(self, best: Cell) -> None:
        """Give every family the best clusters, and the leaders time and moves."""
        count = best.n_kernels
        self._spread(best.shares, [own for own in self.searched if own != best.family], 1)
        for cell in self.ranked(count)[:3] if count > 1 else ():
            self._go_on(cell.family, cell.point, 20)
        best = self.ranked(count)[0]
        if count > 1 and len(self.kinds) > 1:
            moved = improved(self.problem(best.family, count, 6), Squarem().step, best.point)
            self._go_on(best.family, moved, 20)
        best = self.ranked(count)[0]
        if (
            count + 1 in self.counts
        ):  # the best split of the finished clusters may differ from that of rough ones
            for start in islice(
                splits(self.problem(best.family, count), best.point, self._starter.points), 3
            ):
                self._spread(start, [best.family], 6)
        others = {cell.n_kernels: cell for cell in self.ranked()[::-1] if cell.n_kernels not in (1, count)}
        for cell in sorted(others.values(), key=lambda other: other.rank)[
            :3
        ]:  # none must lose for want of steps
            self._go_on(cell.family, cell.point, 12)
        roles = self.problems[best.family].kernel.roles(count)
        if count - 1 in self.counts and roles[-1] >= 0:  # the smallest cluster may be a few stray rows
            smallest = np.where(roles == roles[-1], best.shares.sum(axis=1), np.inf).argmin()
            self._spread(np.delete(best.shares, smallest, axis=0), [best.family], 6)

    def _allows(self, family: int, count: int) -> bool:
        problem = self.problems[family]
        try:
            problem.kernel.check_data(problem.survey, count)
        except ValueError:
            return False
        return True

    def _spread(self, shares: Array, families: Iterable[int], steps: int) -> None:
        for family in families:
            if self._allows(family, len(shares)):
                self._fit(family, np.where(shares > 1e-3, shares, 0), steps)

    def _fit(self, family: int, shares: Array, steps: int) -> None:
        problem = self.problem(family, len(shares))
        r = starting_r(problem.constraint, len(shares), problem.classes)
        self._go_on(family, point_from(problem, (shares * problem.survey.weights).T, r), steps)

    def _go_on(self, family: int, point: Point, steps: int) -> None:
        problem, origin = self.problem(family, len(point.r), steps), point
        if steps > 1:
            point = run(problem, Squarem().step, point).state.point
        elif steps:
            point = problem.maximise(problem.expect(point))
        cell, key = self._judged(family, problem, point), (family, len(point.r))
        if not cell.is_sound and key in self.cells and self.cells[key].point is origin:  # it was on its way
            self.cells[key] = cell
        elif np.isfinite(cell.score):
            self.cells[key] = min(cell, self.cells.get(key, cell), key=lambda own: own.rank)
        self.report()

    def _judged(self, family: int, problem: Problem, point: Point) -> Cell:
        survey, kernel = problem.survey, problem.kernel
        with np.errstate(all="ignore"):
            evaluator = evaluator_for(kernel, point.params)
            blocks = slices(0, len(survey.X), evaluator.block_rows)
            shares = np.hstack([evaluator(survey.X[rows], slice(None))[0] for rows in blocks]) + log(
                point.weights
            )
            likelihood = survey.weights @ softmax(shares) + self.log_jacobians[family]
            doubt = -survey.weights @ np.log(shares.max(axis=0))
        size = kernel.n_parameters(point.params, problem.frozen)
        size += 0 if "weights" in problem.frozen else problem.constraint.n_parameters(point.weights)
        figures = Figures(float(likelihood), int(size), float(doubt), float(survey.weights.sum()))
        members = np.bincount(shares.argmax(axis=0), minlength=len(shares))
        is_sound = are_sound(kernel, point.params, members, shares @ survey.counts)
        return Cell(family, point, shares, figures, self.criterion(figures), is_sound)


def are_sound(kernel: Kernel, params: Arrays, members: Array, rows: Array) -> bool:
    """Whether no cluster is empty or has collapsed. A background may be empty."""
    is_void, is_placed = (members == 0) | kernel.collapsed(params, rows), kernel.roles(len(rows)) >= 0
    return len(rows) == 1 or not is_void[is_placed].any()
