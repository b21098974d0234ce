"""What each part of a night may take."""

from typing import NamedTuple


class Allowance(NamedTuple):
    share: float  # of the budget
    most_seconds: float

    def of(self, budget: float) -> float:
        return min(self.share * budget, self.most_seconds)


OUTPUTS = Allowance(0.05, 30)
COLLECTING = Allowance(0.1, 1800)
TRAINING = Allowance(0.15, 600)
EXIT_SECONDS = 1.0  # for Python to start and to end

_PATIENCE, _LEAST_PATIENCE = Allowance(0.1, 600), Allowance(0.5, 10)


def patience(budget: float) -> float:
    """With loading one workload, or timing its winner."""
    return max(_PATIENCE.of(budget), _LEAST_PATIENCE.of(budget))
