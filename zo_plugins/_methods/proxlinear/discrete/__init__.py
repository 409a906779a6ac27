"""The local search's moves of integer, catalogue and categorical variables."""
