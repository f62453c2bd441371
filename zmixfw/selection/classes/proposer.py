"""Which classifiers to try: each candidate at growing sizes while it keeps up, then the best for longer."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import attrs
import numpy as np

from zmixfw.arrays import Array
from zmixfw.init.kmeans import Partition
from zmixfw.inspection.reliance import reliance
from zmixfw.selection.classes.candidates import Candidate, Stage
from zmixfw.selection.classes.defaults import narrowed
from zmixfw.selection.classes.scorer import Job, Scorer, Trial
from zmixfw.selection.search import Rounds
from zmixfw.trainers import Discriminative, Squarem

KERNELS_PER_CLASS = (1, 3, 8, 24, 64, 160)
SLACK = 1.03  # a loss up to this factor above that of the last size is still worth one more size
WORTHWHILE = 0.98  # the factor by which more training must lower a loss
CONTENDING = 1.15  # a loss further above the least is not worth more training
MIN_RELIANCE = 0.04  # of that on the column that matters most
MAX_KEPT = 1 / 3  # of the columns
HOPELESS = 1.5  # the factor by which a loss is too high for another penalty to help
MIN_KERNEL_ROWS = 2.5
MAX_KERNELS = 700
MAX_PARAMETERS = 200_000
LONGER_STEPS = (4, 16)
STIFFNESSES = (3, 0.3, 0.03)
REFINING_STEPS = 20
GAPS_OVERHEAD = 3  # how much slower a pass is where cells are missing
KERNEL_OVERHEAD = 60  # a kernel's exponentials cost as much as this many parameters

Trials: TypeAlias = Rounds[Job, Trial, list[Trial]]


class Effort(NamedTuple):
    """How much a search does.

    Attributes:
        survivors: How many candidates may be tried at each of `KERNELS_PER_CLASS` after the first.
        n_prolonged, n_refined: How many of the best are then trained longer, and refined.
        budget: The most parameters × rows for which that is done.
        max_iter: The most steps in any stage.
    """

    survivors: tuple[int, ...]
    n_prolonged: int
    n_refined: int
    budget: float
    max_iter: int


@attrs.define(eq=False)
class Proposer:
    """Grows the `candidates`. `penalised` ones have one size, and go from a weak penalty to a strong one."""

    scorer: Scorer
    candidates: Sequence[Candidate]
    penalised: Sequence[Candidate]
    effort: Effort
    seed: int
    _partitions: dict[str, list[Partition]] = attrs.field(factory=dict)

    def rounds(self) -> Trials:
        """The whole search. It returns every trial."""
        histories = yield from self._grow()
        trials = [trial for history in histories for trial in history]
        bests = sorted((min(history, key=_loss) for history in histories if history), key=_loss)
        if bests[0].loss < 1 / self.scorer.n_held_out:  # nothing is left to gain
            return trials
        trials += yield from self._choose_penalty(self.penalised, rival=bests[0])
        trials += yield from self._narrow(min(trials, key=_loss))
        least = min(map(_loss, trials))
        leaders = [
            trial for trial in bests if trial.candidate.uses_partition and trial.loss < CONTENDING * least
        ]
        for place, trial in enumerate(leaders):
            cost = self._cost(trial)
            if place < self.effort.n_prolonged and cost < self.effort.budget / 2:
                longer = yield from self._prolong(trial)
                trials += longer
                trial = min(trial, *longer, key=_loss)
            if place < self.effort.n_refined and cost < self.effort.budget:
                trials += yield from self._refine(trial)
        return trials

    def _grow(self) -> Rounds[Job, Trial, list[list[Trial]]]:
        """Successive halving over the sizes. It returns each candidate's trials, from the smallest up."""
        histories: dict[Candidate, list[Trial]] = {candidate: [] for candidate in self.candidates}
        alive = list(self.candidates)
        for per_class, n_survivors in zip(
            KERNELS_PER_CLASS, (len(alive), *self.effort.survivors), strict=True
        ):
            sizes = self._sizes(per_class)
            if per_class > 1:
                alive = [each for each in alive if self._has_room(histories[each][-1], sizes)][:n_survivors]
            self._grow_partitions(alive, sizes)
            trials = yield [Job(each.sized(sizes), sizes, self._starts(each)) for each in alive]
            for candidate, trial in zip(alive, trials, strict=True):
                histories[candidate].append(trial)
            if any(trial.loss < 1 / self.scorer.n_held_out for trial in trials):
                break
            growing = [each for each in alive if each.options.n_kernels is None]
            growing.sort(key=lambda each: histories[each][-1].loss)
            alive = [each for each in growing if _is_promising(histories[each], is_leader=each is growing[0])]
        self._partitions.clear()
        return list(histories.values())

    def _choose_penalty(self, candidates: Sequence[Candidate], rival: Trial) -> Trials:
        """From the middle one, go on to stronger penalties while that helps, or else to weaker ones."""
        trials: list[Trial] = []
        middle, sizes = len(candidates) // 2, self._sizes(1)
        for side in (candidates[middle:], candidates[:middle][::-1]):
            for candidate in side:
                bar = min(map(_loss, trials), default=np.inf)
                trials += yield [Job(candidate, sizes, self._starts(candidate))]
                if trials[0].loss > HOPELESS * rival.loss:
                    return trials
                if trials[-1].loss > bar:
                    break
            if trials and min(trials, key=_loss) is not trials[0]:
                break
        return trials

    def _narrow(self, best: Trial) -> Trials:
        """Where most columns do not matter, try again without them: the others then need less penalty."""
        if not best.candidate.only_classifies:
            return []
        divergences = reliance(best.fits[0].predictor.class_posterior, self.scorer.held_out[0])
        if divergences is None:
            return []
        is_kept = divergences > MIN_RELIANCE * divergences.max()
        if not 0 < is_kept.mean() <= MAX_KEPT:
            return []
        candidates = [narrowed(candidate, self.scorer.surveys[0], is_kept) for candidate in self.penalised]
        return (yield from self._choose_penalty(candidates, rival=best))

    def _sizes(self, per_class: int) -> Array:
        """(K,), the kernels of each class: one each at first, and then in proportion to its rows."""
        shares = self.scorer.shares
        if per_class == 1:
            return np.ones(len(shares), dtype=int)
        return np.asarray((shares * len(shares) * per_class + 1e-9).round().clip(1), dtype=int)

    def _has_room(self, smaller: Trial, sizes: Array) -> bool:
        most = min(self.scorer.n_distinct / MIN_KERNEL_ROWS, MAX_KERNELS)
        n_parameters = smaller.n_parameters / smaller.n_kernels * sizes.sum()
        return bool(sizes.sum() <= most and n_parameters <= MAX_PARAMETERS)

    def _grow_partitions(self, candidates: Sequence[Candidate], sizes: Array) -> None:
        """Candidates on one scale share each fold's partition, which grows from that of the last size."""
        scorer = self.scorer
        for scale, candidate in {each.scale: each for each in candidates if each.uses_partition}.items():
            if scale not in self._partitions:
                empty = [candidate.partition(scorer.schema, survey, self.seed) for survey in scorer.surveys]
                self._partitions[scale] = empty
            self._partitions[scale] = [partition.grown(sizes) for partition in self._partitions[scale]]

    def _starts(self, candidate: Candidate) -> list[Array | None]:
        if not candidate.uses_partition:
            return [None] * len(self.scorer.surveys)
        return [partition.kernels for partition in self._partitions[candidate.scale]]

    def _cost(self, trial: Trial) -> float:
        """Of a pass over all the folds, in parameters × rows."""
        surveys = self.scorer.surveys
        size = trial.n_parameters + KERNEL_OVERHEAD * trial.n_kernels
        has_gaps = trial.fits[0].model.encoding.spiked or surveys[0].missing.any()
        return size * sum(len(survey.X) for survey in surveys) * (GAPS_OVERHEAD if has_gaps else 1)

    def _prolong(self, trial: Trial) -> Trials:
        """More steps of EM, for as long as they help."""
        trials = []
        for steps in LONGER_STEPS:
            trials += yield [_continued(trial, Stage(Squarem(), min(steps, self.effort.max_iter)))]
            if trials[-1].loss > WORTHWHILE * trial.loss:
                break
            trial = trials[-1]
        return trials

    def _refine(self, trial: Trial) -> Trials:
        """Discriminative training under ever weaker penalties, for as long as that helps."""
        trials, steps, bar = [], min(REFINING_STEPS, self.effort.max_iter), trial.loss
        for stiffness in STIFFNESSES:
            trainer = Discriminative(stiffness=stiffness, trainer=None)
            trials += yield [_continued(trial, Stage(trainer, steps, refines=True))]
            if trials[-1].loss > bar:
                break
            bar = WORTHWHILE * trials[-1].loss
        return trials


def _loss(trial: Trial) -> float:
    return trial.loss


def _is_promising(history: list[Trial], is_leader: bool) -> bool:
    """Whether a candidate deserves the next size, given its trials so far."""
    losses = [trial.loss for trial in history]
    if len(losses) == 1 or (len(losses) == 2 and is_leader):  # a few kernels may do worse than one or many
        return True
    has_stalled = len(losses) > 2 and min(losses[-2:]) > WORTHWHILE * min(losses[:-2])
    return losses[-1] < SLACK * losses[-2] and not has_stalled


def _continued(trial: Trial, stage: Stage) -> Job:
    return Job(trial.candidate.followed_by(stage), trial.sizes, fits=trial.fits)
