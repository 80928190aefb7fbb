"""The job that is timed: the net of tests/cases/mlp.py, with a new strategy each time."""

from itertools import product

PRODUCTS = [
    ((4, 1), (1, 1)),
    ((2, 1), (1, 2)),
    ((1, 1), (1, 4)),
    ((1, 4), (4, 1)),
    ((2, 2), (2, 1)),
]
STRATEGIES = [{"up": up, "down": down} for up, down in product(PRODUCTS, repeat=2)][:20]


def build():
    from tests.cases import mlp

    return mlp.build()
