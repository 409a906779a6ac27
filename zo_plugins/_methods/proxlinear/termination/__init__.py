"""The tests that decide whether the local search has reached an optimum."""
