"""The local search for many continuous variables: trust-region SQP with no d x d array. Begin at `search`."""
