"""The portfolio's random streams within one iteration."""

from enum import IntEnum


class Stream(IntEnum):
    """The first key for `Context.rng`. With a stream for each use, a change to one moves no other's draws."""

    START = 0
    SCHEDULE = 1
    TREND = 2
    SURROGATE = 3
    SCAN = 4
    REVIEW = 5
