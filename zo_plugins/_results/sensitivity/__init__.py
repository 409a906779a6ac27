"""The questions that follow a run: which limits hold the answer back, what looser ones would gain, and what matters.

A smooth run is answered by a quadratic model at its answer, and any other by the surrogate search's Gaussian processes.
"""
