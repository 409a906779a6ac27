"""The problem definition: variables, the user's functions, named constraints, and evaluations."""
