"""The 72-bar space truss: four storeys, 16 groups of bars, two load cases. Units are kips and inches.

The published optimum is 379.6 lb, for stresses within 25 ksi and sideways displacements within 0.25 in.
"""

from itertools import product

import numpy as np

LIGHTEST = 379.6
AREA_RANGE = (0.1, 4.0)
GROUPS = 16

YOUNG, DENSITY, MAX_STRESS, MAX_SWAY = 1e4, 0.1, 25.0, 0.25
CORNERS = [(0, 0), (120, 0), (120, 120), (0, 120)]
NODES = np.array([(*corner, height) for height, corner in product((240, 180, 120, 60, 0), CORNERS)], float)
FREE_NODES = 16  # the last four stand on the ground


def bars():
    """(node, node, group): on each storey the columns, the face diagonals, the beams and the floor diagonals."""
    for storey, corner in product(range(4), range(4)):
        here, beside = 4 * storey + corner, 4 * storey + (corner + 1) % 4
        yield here, here + 4, 4 * storey
        yield here, beside + 4, 4 * storey + 1
        yield beside, here + 4, 4 * storey + 1
        yield here, beside, 4 * storey + 2
        if corner < 2:
            yield here, here + 2, 4 * storey + 3


START, END, GROUP = np.array(list(bars())).T
LENGTH = np.linalg.norm(NODES[END] - NODES[START], axis=1)
INCIDENCE = (np.eye(len(NODES))[END] - np.eye(len(NODES))[START])[:, :FREE_NODES]
# Strain of each bar for a unit displacement of each free coordinate.
STRAIN = np.einsum("bn,bk->bnk", INCIDENCE, (NODES[END] - NODES[START]) / LENGTH[:, None] ** 2).reshape(72, -1)
LOADS = np.zeros((2, FREE_NODES, 3))
LOADS[0, 0] = 5, 5, -5
LOADS[1, :4, 2] = -5


def simulate(areas):
    """The weight, the stresses and the sideways displacements. Their indices are [load case, bar or node, ...]."""
    volumes = np.asarray(areas)[GROUP] * LENGTH
    stiffness = YOUNG * STRAIN.T @ (volumes[:, None] * STRAIN)
    moves = np.linalg.solve(stiffness, LOADS.reshape(2, -1).T).T
    return DENSITY * volumes.sum(), YOUNG * moves @ STRAIN.T, moves.reshape(2, FREE_NODES, 3)[:, :, :2]


def analyse(areas):
    """The weight, and 416 limits that are met where they are <= 0."""
    weight, stress, sway = simulate(areas)
    limits = {
        "tension": stress - MAX_STRESS,
        "compression": -stress - MAX_STRESS,
        "sway+": sway - MAX_SWAY,
        "sway-": -sway - MAX_SWAY,
    }
    return weight, limits


def weight_and_sway(areas):
    """Two objectives, and the 288 limits on stress."""
    weight, stress, sway = simulate(areas)
    return [weight, np.abs(sway).max()], {"tension": stress - MAX_STRESS, "compression": -stress - MAX_STRESS}
