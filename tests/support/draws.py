"""Random choices as a list of numbers. A shorter list, or one of smaller numbers, is simpler."""

import random


class Draw:
    def __init__(self, below):
        """`below(n)` gives a whole number from 0 to n - 1."""
        self.below = below

    @staticmethod
    def from_seed(seed):
        return Draw(random.Random(seed).randrange)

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
