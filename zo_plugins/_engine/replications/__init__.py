"""Replications. A search sees estimates from a few *members*; this package runs the rounds that choose and test them.

Each round moves the point, and then draws a large fresh sample there. That sample tests the point, and becomes the
reference of the next round. The requests go through the desk of `scenarios`.
"""
