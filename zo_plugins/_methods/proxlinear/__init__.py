"""The default method, our extension of the paper's game. `search` is the top; docs/mathematics.md explains it."""
