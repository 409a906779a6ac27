"""What replications have shown at one point."""

from dataclasses import dataclass

from .._backend import Floats, Indices
from .._storage import durable
from .estimates import Estimates


@durable("reference")
@dataclass(frozen=True, eq=False)
class Reference:
    """A large sample at one point, and its *members*: the few replications that are run again at other points.

    A table has a row for each replication, with its objectives and then its limits.
    """

    basis: int  # the number of its first replication, which identifies it
    shape: str
    count: int  # of its replications
    effort: float  # calls for each of them, which retries raise above 1
    means: Floats
    spreads: Floats
    table: Floats  # its first rows, if there is a share to meet
    members: Indices  # their numbers
    places: Indices  # their rows in `table`
    weights: Floats  # the share of all replications that each stands for
    base: Floats  # their table
    block: int  # the size of the vectorized call that holds them
    estimates: Estimates  # the limits that hold in the mean, and then the shares


@durable("sample")
@dataclass(frozen=True, eq=False)
class Sample:
    """The outcome of one point's replications: those of the members, or a large sample of fresh ones."""

    basis: int  # of the reference that makes its values comparable with other points'; 0 for none
    shape: str
    rows: Floats  # the constraints that a search sees, before any margin
    errors: Floats  # their standard errors against the reference
    # Only a large sample has the rest.
    doubt: float = 0.0  # the standard error of the first objective
    estimates: Estimates | None = None
    failed: int = 0
    wager: float = 0.0  # the share of 1 - confidence at which it is tested
    shown: bool = False  # whether it has passed that test
    reference: Reference | None = None  # until the engine has taken it
