"""Which clusterings to try, and in which order. `Proposer.rounds` lists the stages.

Fits share their work: one family's posterior is the start of the next family, or of the next count.
"""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import TypeAlias

import attrs
import numpy as np

from zmixfw.arrays import Array
from zmixfw.engine import Point
from zmixfw.init.methods import FOR_SEARCHES, Starter
from zmixfw.init.split_merge import moves, removals, splits
from zmixfw.init.starts import MOVES_TRIED, starting_resp
from zmixfw.selection.clusters.criteria import NOISE
from zmixfw.selection.clusters.layouts import Change, Family, Layout
from zmixfw.selection.clusters.scorer import Candidate, Scorer, Trial
from zmixfw.selection.search import Rounds

GROWTH = 1.5  # of the counts that are scanned, once they are not each tried
FIRST_COUNTS = 4  # always get fresh starts
DENSE_COUNTS = 6  # are scanned one by one
LOOK_AHEAD = 3  # counts
LAYOUT_ROUNDS = 2
START_STEPS = 1
LEADER_STEPS = 3
MAX_BACKGROUND = 0.2  # one with a larger share of the rows is a flat cluster, and no noise

Stage: TypeAlias = Rounds[Candidate, Trial, None]


@attrs.define(eq=False)
class Proposer:
    """Searches among `counts` and `families`, or else among the layouts that follow from `layout`.

    Attributes:
        trials: The best short fit so far, for each family and count.
        started: The counts that have had fresh starts.
        kept_changes: The places, among the layout's changes, of those that `families` has.
    """

    scorer: Scorer
    counts: Sequence[int]
    families: Sequence[Family]
    layout: Layout | None
    trials: dict[tuple[Family, int], Trial] = attrs.field(factory=dict)
    started: set[int] = attrs.field(factory=set)
    kept_changes: set[int] = attrs.field(factory=set)
    _starters: dict[Family, Starter] = attrs.field(factory=dict)

    def rounds(self) -> Stage:
        yield from self._scan_counts(with_probes=True)
        if not self.trials:
            return
        yield from self._climb()
        if self.layout is None:
            return
        changes = list(self.layout.changes())
        for _ in range(LAYOUT_ROUNDS):
            if not (yield from self._change_layout(self.layout, changes)):
                break
            yield from self._scan_counts(with_probes=False)
            yield from self._climb()
        if not self.kept_changes:
            yield from self._try_background(self.layout)

    def ranked(self, count: int | None = None) -> list[Trial]:
        """The short fits, or those of one count, with the best first."""
        trials = (trial for trial in self.trials.values() if count in (None, trial.n_kernels))
        return sorted(trials, key=lambda trial: trial.rank)

    @property
    def best(self) -> Trial:
        return min(self.trials.values(), key=lambda trial: trial.rank)

    def best_start(self, family: Family, count: int) -> Rounds[Candidate, Trial, Point]:
        """The best point that the fits so far offer to this family at this count."""
        if not self.ranked(count):
            yield from self._start_afresh(count)
        leaders = [trial for trial in self.ranked(count)[:1] if trial.family is not family]
        starts = [trial.posterior for trial in leaders]
        if (family, count) not in self.trials and not starts:
            starts = self._starts(family, count, 1)
        yield from self._try(Candidate(family, start, START_STEPS if count > 1 else 0) for start in starts)
        return self.trials[family, count].point

    def _scan_counts(self, with_probes: bool) -> Stage:
        """Go up while that may help. Then probe the rest, as a dip at a small count may hide a deeper one."""
        last = 0
        for place, count in enumerate(self.counts):
            is_due = place < DENSE_COUNTS or count >= GROWTH * last - 1
            if place < FIRST_COUNTS or (is_due and self._may_improve_beyond(last)):
                yield from self._start_afresh(count)
            elif with_probes and (count >= GROWTH * last or count == self.counts[-1]):
                yield from self._probe(count)
            else:
                continue
            last = count

    def _may_improve_beyond(self, count: int) -> bool:
        """Whether the best fit is at this count, or some family is catching up with it."""
        trials = self.ranked(count)
        if not self.trials or self.best.n_kernels >= count:
            return True
        return min(map(self._forecast, trials), default=np.inf) < self.best.score

    def _forecast(self, trial: Trial) -> float:
        """Its family's score a few counts on, if that goes on falling as it has done lately."""
        smaller = [count for count in self.started if count < trial.n_kernels - 1]
        earlier = self.trials.get((trial.family, max(smaller, default=0)))
        if earlier is None or not trial.is_sound or trial.n_kernels not in self.started:
            return np.inf
        slope = (trial.score - earlier.score) / (trial.n_kernels - earlier.n_kernels)
        return trial.score + LOOK_AHEAD * min(slope, 0)

    def _start_afresh(self, count: int) -> Stage:
        """The leading family tries each kind of start, and the others begin where the best one ends."""
        if not (leaders := self._leaders(count)):
            return
        self.started.add(count)
        if count == 1:
            yield from self._try(self._offers(self._starts(leaders[0], count, 1)[0], self.families))
            return
        starts = self._starts(leaders[0], count, self.scorer.options.n_init)
        for smaller in self.ranked(count - 1)[:1]:
            starts += self._splits(smaller, 1)
        yield from self._try(Candidate(leaders[0], start, START_STEPS) for start in starts)
        yield from self._offer_best(count)
        yield from self._try(Candidate(family, starts[0], LEADER_STEPS) for family in leaders[1:2])

    def _probe(self, count: int) -> Stage:
        """k-means and no steps, for the leading families and for the one with the fewest parameters."""
        for family in dict.fromkeys([*self._leaders(count)[:2], self.families[0]]):
            if self.scorer.allows(family, count):
                yield from self._try([Candidate(family, self._starts(family, count, 1)[0])])

    def _offer_best(self, count: int) -> Stage:
        """Start every family from the best clusters of this count. The winner then takes more steps."""
        for best in self.ranked(count)[:1]:
            others = [family for family in self.families if family is not best.family]
            yield from self._try(self._offers(best.posterior, others))
            yield from self._go_on(self.ranked(count)[:1])

    def _change_layout(self, first: Layout, changes: Sequence[Change]) -> Rounds[Candidate, Trial, bool]:
        """Make or undo each change, on the best clusters so far, if that wins. Return whether any did."""
        has_changed = False
        for place in range(len(changes)):
            before = self.best
            kept = self.kept_changes ^ {place}
            families = first.changed([changes[each] for each in sorted(kept)]).families()
            family = next((rival for rival in families if rival.form == before.family.form), families[-1])
            counts = [count for count in self.counts if count <= max(before.n_kernels, 2)]
            leaders = [trial for count in counts for trial in self.ranked(count)[:1]]
            offers = [offer for trial in leaders for offer in self._offers(trial.posterior, [family])]
            trials = sorted((yield offers), key=lambda trial: trial.rank)
            trials += yield [Candidate(family, trial.point, LEADER_STEPS) for trial in trials[:2]]
            if any(trial.rank[:2] < before.rank[:2] for trial in trials):
                self._keep(trials)
                self.kept_changes, self.families = kept, families
                self.started.clear()
                has_changed = True
        return has_changed

    def _climb(self) -> Stage:
        """Work on the best count and on its neighbours, until the best count stays where it is."""
        visited = set()
        while (count := self.best.n_kernels) not in visited:
            visited.add(count)
            yield from self._offer_best(count)
            yield from self._restart_runner_up(count)
            yield from self._move_kernels(count)
            yield from self._split_and_remove(self.ranked(count)[0])
            place = self.counts.index(count)
            for neighbour in self.counts[max(place - 1, 0) : place + 2]:
                if self.best.n_kernels == count and neighbour not in self.started:
                    yield from self._start_afresh(neighbour)

    def _restart_runner_up(self, count: int) -> Stage:
        """It has only had the winner's clusters, which may not be those that suit it."""
        for trial in self.ranked(count)[1:2] if count > 1 else ():
            start = self._starts(trial.family, count, 1)[0]
            yield from self._try([Candidate(trial.family, start, LEADER_STEPS)])

    def _split_and_remove(self, trial: Trial) -> Stage:
        """Try its family with one kernel cut in two, and with one kernel fewer."""
        family, problem = trial.family, self.scorer.problem(trial.family, trial.n_kernels)
        starts = []
        if trial.n_kernels + 1 in self.counts:
            starts += self._splits(trial, MOVES_TRIED)
        if trial.n_kernels - 1 in self.counts:
            starts += removals(problem, trial.posterior)[:1]
        allowed = [start for start in starts if self.scorer.allows(family, len(start))]
        yield from self._try(Candidate(family, start, LEADER_STEPS) for start in allowed)

    def _move_kernels(self, count: int) -> Stage:
        """Take split-and-merge moves for as long as they help."""
        for _ in range(count if self.scorer.options.n_init > 1 else 0):
            best = self.ranked(count)[0]
            problem = self.scorer.problem(best.family, count)
            starts = islice(moves(problem, best.point, self._starter(best.family).points), MOVES_TRIED)
            weights = problem.survey.weights
            yield from self._try(Candidate(best.family, resp.T / weights, LEADER_STEPS) for resp in starts)
            if self.ranked(count)[0].score > best.score - NOISE:
                return

    def _try_background(self, layout: Layout) -> Stage:
        """A background may replace clusters that only gather scattered rows, so no larger count is tried."""
        best = self.best
        for family in attrs.evolve(layout, background=True).families():
            if family.form == best.family.form:
                counts = [count for count in self.counts if 1 < count <= best.n_kernels]
                counts = [count for count in counts if count <= DENSE_COUNTS or count == best.n_kernels]
                starts = [start for count in counts for start in self._starts(family, count, 1)]
                trials = yield [Candidate(family, start, LEADER_STEPS) for start in starts]
                self._keep(trial for trial in trials if trial.point.weights[0, 0] < MAX_BACKGROUND)

    def _leaders(self, count: int) -> list[Family]:
        """The best family at the nearest count, and the one with the best forecast there."""
        tried = [trial for trial in self.ranked() if trial.family in self.families and trial.n_kernels > 1]
        families = list(self.families)[::-1]  # at first, the most flexible
        if tried:
            started = [trial.n_kernels for trial in tried if trial.n_kernels in self.started]
            nearest = min(started, key=lambda other: abs(other - count), default=tried[0].n_kernels)
            tried = [trial for trial in tried if trial.n_kernels == nearest]
            families = [tried[0].family, min(tried, key=self._forecast).family]
        allowed = [family for family in dict.fromkeys(families) if self.scorer.allows(family, count)]
        return allowed or [family for family in self.families if self.scorer.allows(family, count)]

    def _starter(self, family: Family) -> Starter:
        """Families that measure distance alike share one, and with it their trees."""
        if family not in self._starters:
            new = Starter.of(self.scorer.problem(family, self.counts[-1]))
            alike = (old for old in self._starters.values() if np.array_equal(old.points, new.points))
            self._starters[family] = next(alike, new)
        return self._starters[family]

    def _starts(self, family: Family, count: int, n_starts: int) -> list[Array]:
        """Different responsibilities (count, s), from so many starts."""
        init, problem = self.scorer.options.init, self.scorer.problem(family, count)
        methods = FOR_SEARCHES if init == "auto" else [str(init)]
        starter = self._starter(family)
        starts = (starting_resp(problem, starter, methods[i % len(methods)]) for i in range(n_starts))
        return list({frozenset(map(bytes, start)): start for start in starts}.values())

    def _splits(self, trial: Trial, n_splits: int) -> list[Array]:
        problem = self.scorer.problem(trial.family, trial.n_kernels)
        return list(islice(splits(problem, trial.point, self._starter(trial.family).points), n_splits))

    def _offers(self, resp: Array, families: Iterable[Family]) -> list[Candidate]:
        return [Candidate(family, resp) for family in families if self.scorer.allows(family, len(resp))]

    def _go_on(self, trials: Sequence[Trial]) -> Stage:
        """More steps. They replace the earlier trial even if worse, since that one had not converged."""
        for trial in (yield [Candidate(trial.family, trial.point, LEADER_STEPS) for trial in trials]):
            self.trials[trial.family, trial.n_kernels] = trial

    def _try(self, candidates: Iterable[Candidate]) -> Stage:
        self._keep((yield list(candidates)))

    def _keep(self, trials: Iterable[Trial]) -> None:
        for trial in trials:
            key = trial.family, trial.n_kernels
            self.trials[key] = max(self.trials.get(key, trial), trial, key=_soundness_then_likelihood)


def _soundness_then_likelihood(trial: Trial) -> tuple[bool, float]:
    """Between fits of one model, the likelihood decides, and not the criterion."""
    return trial.is_sound, round(trial.figures.log_likelihood, 4)
