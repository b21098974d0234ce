"""Random choices as lists of numbers. A shorter list, or one of smaller numbers, is simpler.

Each section of a case has a list of its own, so that a change to one leaves the others as they are.
"""

import random


class Draw:
    def __init__(self, source, has_section=lambda name: True):
        """`source(section, n)` gives a whole number from 0 to n - 1."""
        self._source, self._has_section = source, has_section
        self._section = ""
        self.record = {}

    @staticmethod
    def from_seed(seed):
        rng = random.Random(seed)
        return Draw(lambda _, n: rng.randrange(n))

    @staticmethod
    def from_record(record):
        """Any record gives some case: numbers are cut to fit, and missing ones are 0."""
        left = {name: iter(numbers) for name, numbers in record.items()}
        nothing = iter(())
        return Draw(lambda name, n: min(next(left.get(name, nothing), 0), n - 1), left.__contains__)

    def section(self, name):
        """Starts a section. False if the record lacks it, so that the caller may leave it out."""
        self._section = name
        return self._has_section(name)

    def below(self, n):
        number = self._source(self._section, n)
        self.record.setdefault(self._section, []).append(number)
        return number

    def between(self, low, high):
        return low + self.below(high - low + 1)

    def chance(self, share):
        return self.below(100) >= 100 * (1 - share)

    def one_of(self, choices):
        return choices[self.below(len(choices))]

    def several(self, make, least, most):
        return [make() for _ in range(self.between(least, most))]

    def shuffled(self, items):
        left = list(items)
        return [left.pop(self.below(len(left))) for _ in range(len(left))]
