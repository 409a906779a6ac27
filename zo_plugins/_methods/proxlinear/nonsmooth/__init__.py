"""The local search at kinks, pass/fail constraints, and regions where evaluations fail."""
