"""Applies the known constraints: moves outgoing points within them, and adds their values to incoming results."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from .._backend import Array, Floats, Indices, like, namespace, no_rows
from .._problem.constraints import ConstraintFamily, ConstraintLayout, distinct_names
from .._problem.known import Region


class Gate:
    """The known constraints of a run. Without any, points and values pass through unchanged."""

    def __init__(self, known: Region | None) -> None:
        self.known = known

    def allows(self, x: Floats) -> bool:
        return self.known is None or self.known.allows(x)

    def admitted(self, x: Floats, scales: Floats | None = None) -> Floats:
        return x if self.known is None else self.known.scaled(scales).admitted(x)

    def rows_in(self, layout: ConstraintLayout | None) -> Indices:
        return no_rows() if self.known is None else self.known.rows_in(layout)

    def size_in(self, layout: ConstraintLayout) -> int:
        return self.known.layout.dense_size if self.known is not None and len(self.rows_in(layout)) else 0

    def with_known(
        self, parts: Mapping[str, Array], families: list[ConstraintFamily]
    ) -> tuple[Mapping[str, Array], list[ConstraintFamily]]:
        """Add the known families, last unless already listed. Other constraints with the same names are renamed."""
        if self.known is None:
            return parts, families
        known = self.known.layout.families
        placed = [family for family in families if family in known and family.name not in parts]
        others = [family.name for family in families if family not in placed]
        names = dict(zip(others, distinct_names([*(f.name for f in known), *others])[len(known) :], strict=True))
        renamed = [family if family in placed else replace(family, name=names[family.name]) for family in families]
        return {names[name]: rows for name, rows in parts.items()}, renamed + [f for f in known if f not in placed]

    def marked(self, layout: ConstraintLayout | None) -> ConstraintLayout | None:
        """Mark the known families by their current names, since formats 1 and 2 did not store the mark."""
        if layout is None or self.known is None or any(family.known for family in layout.families):
            return layout
        return ConstraintLayout([replace(f, known=f.name in self.known.layout.by_name) for f in layout.families])

    def placed(self, layout: ConstraintLayout | None) -> ConstraintLayout | None:
        """Return `layout` with the current known constraints in place of its own."""
        if layout is None:
            return None
        known = {} if self.known is None else {family.name: family for family in self.known.layout.families}
        families = [known.get(f.name) if f.known else f for f in layout.families]
        return ConstraintLayout(self.with_known({}, list(filter(None, families)))[1])

    def largest_at(self, x: Floats) -> float:
        return -np.inf if self.known is None else float(self.known.afresh(x).max(initial=-np.inf))

    def filled(self, rows: Array, x: Floats, layout: ConstraintLayout | None) -> Array:
        """Return `rows` with the known constraints' values at `x`. Both may have a row for each of several points."""
        if self.known is None or not len(places := self.rows_in(layout)):
            return rows
        values = np.full(rows.shape, np.nan)
        values[..., places] = np.apply_along_axis(self.known.rows, -1, x)
        xp, own = namespace(rows), like(values, rows)
        return xp.where(xp.isnan(own), rows, own)
