"""The driver of every search: a proposer names candidates round by round, and a scorer tries them."""

from collections.abc import Callable, Generator, Sequence
from typing import Any, TypeAlias, TypeVar

from sklearn.utils.parallel import Parallel, delayed

Candidate = TypeVar("Candidate")
Trial = TypeVar("Trial")
Result = TypeVar("Result")

# A proposer is a generator. `trials = yield candidates` has a round tried, and gets a trial for each.
Rounds: TypeAlias = Generator[Sequence[Candidate], list[Trial], Result]


def search(
    rounds: Rounds[Candidate, Trial, Result],
    score: Callable[[Candidate], Trial],
    report: Callable[[], object],
    n_jobs: int | None = 1,
) -> Result:
    """Score each round that the proposer yields, and return what it returns. `report` marks each trial."""
    trials: Any = None
    while True:
        try:
            candidates = rounds.send(trials)
        except StopIteration as end:
            result: Result = end.value
            return result
        if n_jobs == 1:
            trials = list(map(score, candidates))
        else:
            trials = Parallel(n_jobs)(map(delayed(score), candidates))
        for _ in trials:
            report()
