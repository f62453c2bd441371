"""Which short fits are trained to the end. Only those can be chosen, and only those are reported."""

from collections.abc import Iterable, Sequence
from itertools import product

import attrs

from zmixfw.selection.clusters.layouts import Family
from zmixfw.selection.clusters.proposer import Proposer, Stage
from zmixfw.selection.clusters.scorer import Candidate, Trial
from zmixfw.selection.search import Rounds

N_FINALISTS = 3


@attrs.define(eq=False)
class Finalists:
    """Finishes the `proposer`'s best short fits, and the winner's family at other counts.

    Attributes:
        listed_counts, listed_families: What the user listed. Each is trained, if the rows allow it.
    """

    proposer: Proposer
    listed_counts: Sequence[int]
    listed_families: Sequence[Family]
    trials: dict[tuple[Family, int], Trial] = attrs.field(factory=dict)

    def rounds(self) -> Rounds[Candidate, Trial, list[Trial]]:
        """The whole search. It returns the finished fits, with the best first."""
        plain = self.proposer.families
        yield from self.proposer.rounds()
        for place, trial in enumerate(self.proposer.ranked()):
            if place >= N_FINALISTS and self._best.is_sound:
                break
            yield from self._finish([(trial.family, trial.n_kernels)])
        # The table shows what a change of layout gained.
        plain_trials = [trial for trial in self.proposer.ranked() if trial.family in plain]
        yield from self._finish([(trial.family, trial.n_kernels) for trial in plain_trials[:1]])
        while self.trials and (wanted := self._beside_the_best()):
            yield from self._finish(wanted)
        return sorted(self.trials.values(), key=lambda trial: trial.rank)

    @property
    def _best(self) -> Trial:
        return min(self.trials.values(), key=lambda trial: trial.rank)

    def _beside_the_best(self) -> list[tuple[Family, int]]:
        """The unfinished fits that a reader would compare the best one with."""
        best, proposer = self._best, self.proposer
        counts = self.listed_counts or [
            count
            for count in proposer.counts
            if abs(count - best.n_kernels) <= 1 or (count < best.n_kernels and count in proposer.started)
        ]
        pairs = [(best.family, count) for count in counts]
        pairs += product(self.listed_families, self.listed_counts or [best.n_kernels])
        return [pair for pair in pairs if pair not in self.trials and proposer.scorer.allows(*pair)]

    def _finish(self, pairs: Iterable[tuple[Family, int]]) -> Stage:
        for family, count in pairs:
            if (family, count) in self.trials:
                continue
            start = yield from self.proposer.best_start(family, count)
            (self.trials[family, count],) = yield [Candidate(family, start, steps=None)]
