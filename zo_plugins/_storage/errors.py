"""Errors for stored data that cannot be read."""

import contextlib
from collections.abc import Iterator


class NewerData(Exception):
    """The data holds something that only a later release writes. The message says what, as in "it has ..."."""


class UnreadableData(ValueError):
    """The error that reaches the user: it names the data, and says whether it is damaged or newer."""


@contextlib.contextmanager
def reading(what: str, remedy: str = "") -> Iterator[None]:
    """Turn errors in reading `what` into `UnreadableData`. The block must call none of the user's functions."""
    try:
        yield
    except UnreadableData:
        raise  # an inner `reading` has already named the part at fault
    except NewerData as error:
        raise UnreadableData(
            f"{what} comes from a newer zo-plugins: {error}. It was left as it is. Upgrade zo-plugins to open it."
        ) from error
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise UnreadableData(
            f"{what} is damaged, or was not written by zo-plugins ({cause}). It was left as it is. {remedy}".strip()
        ) from error
