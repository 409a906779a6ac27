"""Problems that played no part in setting any constant. Keep it so: mend a fault on a problem of its kind elsewhere.

The numbers, starts and optima are from Hock and Schittkowski, Test Examples for Nonlinear Programming Codes, 1981.
"""

from dataclasses import replace

import numpy as np

from problems import faulty, problem
from zo_plugins import equality


def hs29(x):
    return -x.prod(), [x**2 @ [1, 2, 4] - 48]


def hs34(x):
    return -x[0], np.exp(x[:2]) - x[1:]


def hs64(x):
    return x @ [5, 20, 10] + (1 / x) @ [5e4, 7.2e4, 1.44e5], [(1 / x) @ [4, 32, 120] - 1]


def hs65(x):
    return (x[0] - x[1]) ** 2 + (x[0] + x[1] - 10) ** 2 / 9 + (x[2] - 5) ** 2, [x @ x - 48]


def hs72(x):
    return 1 + x.sum(), np.array([[4, 2.25, 1, 0.25], [0.16, 0.36, 0.64, 0.64]]) @ (1 / x) - [0.0401, 0.010085]


def hs73(x):
    spread = np.sqrt(x**2 @ [0.28, 0.19, 20.5, 0.62])
    limits = [5 - x @ [2.3, 5.6, 11.1, 1.3], 21 + 1.645 * spread - x @ [12, 11.9, 41.8, 52.1]]
    return x @ [24.55, 26.75, 39, 40.5], [*limits, *equality(x.sum() - 1)]


def hs77(x):
    a, b, c, d, e = x
    f = (a - 1) ** 2 + (a - b) ** 2 + (c - 1) ** 2 + (d - 1) ** 4 + (e - 1) ** 6
    return f, equality([a * a * d + np.sin(d - e) - 8**0.5, b + c**4 * d * d - 8 - 2**0.5])


def hs93(x):
    a, b, c, d, e, g = x
    first, second = a * d * (a + b + c), b * c * (a + 1.57 * b + d)
    f = first * (0.0204 + 0.0607 * e * e) + second * (0.0187 + 0.0437 * g * g)
    return f, [2.07 - 0.001 * x.prod(), 0.00062 * first * e * e + 0.00058 * second * g * g - 1]


def hs104(x):
    feeds, a, b, c = x[:2], x[2:4], x[4:6], x[6:]
    f = 0.4 * np.sum((feeds / c) ** 0.67) + 10 - feeds.sum()
    reactors = 4 * a / b + 2 * a**-0.71 / b + 0.0588 * a**-1.3 * c - 1
    return f, [*(0.0588 * b * c + 0.1 * np.cumsum(feeds) - 1), *reactors, 1 - f, f - 4.2]


def suite():
    chosen = [
        (hs29, [1, 1, 1], -(2**4.5)),
        (hs34, [0, 1.05, 2.9], -0.834032445, 0, [100, 100, 10]),
        (hs64, [1, 1, 1], 6299.842428, 1e-5),
        (hs65, [-4.5, 4.5, 0], 0.9535288567, [-4.5, -4.5, -5], [4.5, 4.5, 5]),
        (hs72, [1] * 4, 727.67937, 1e-3, [4e5, 3e5, 2e5, 1e5]),
        (hs73, [1] * 4, 29.894378, 0),
        (hs77, [2] * 5, 0.24150513),
        (hs93, [5.54, 4.4, 12.02, 11.82, 0.702, 0.852], 135.075961, 0),
        (hs104, [6, 3, 0.4, 0.2, 6, 6, 1, 0.5], 3.9511634396, 0.1, 10),
    ]
    clean = [problem(function.__name__, "held out", function, *rest) for function, *rest in chosen]
    faults = {0: {"noise": 1e-3}, 3: {"failures": 0.2}, 7: {"digits": 4}, 8: {"units": True}}
    return clean + [replace(faulty(clean[i], **fault), kind="held out, faulty") for i, fault in faults.items()]
