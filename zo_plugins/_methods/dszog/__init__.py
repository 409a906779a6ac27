"""DSZOG and ADSZOG (Shi, Gao and Gu, ICML 2022). Numbers in brackets are equations of their supplement."""
