"""Scenarios. A search sees only the limits of a few *members*; this package chooses those, and checks the answer.

So the searches solve a relaxation, and know nothing of scenarios. A point is feasible only once all have run there.
"""
