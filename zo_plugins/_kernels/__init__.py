"""Pure array functions. Numbers in brackets are equations of the supplement by Shi, Gao and Gu."""
