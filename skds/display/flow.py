"""The table of what each cut leaves."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from skds.arguments import optional_module
from skds.display.grid import Grid, Line
from skds.ops.cuts import FlowLine

if TYPE_CHECKING:
    import pandas


class CutFlow:
    """For each group, its rows and their weight before any cut and after each."""

    def __init__(self, lines: Sequence[FlowLine]) -> None:
        self._lines = lines

    def to_pandas(self) -> "pandas.DataFrame":
        """Return a frame with the columns ``group``, ``cut``, ``rows`` and ``weight``."""
        return optional_module("pandas", "pandas").DataFrame(self._lines, columns=FlowLine._fields)

    def _grid(self) -> Grid:
        grid = Grid("Cut flow", [*FlowLine._fields, "kept"], ["rows", "weight", "kept"])
        for before, line in zip([self._lines[0], *self._lines], self._lines, strict=False):
            is_first = line.cut == "all"
            kept = "" if is_first or not before.weight else f"{line.weight / before.weight:.1%}"
            cells = [
                line.group * is_first,
                str(line.cut),
                f"{line.rows:,}",
                f"{line.weight:,.6g}",
                kept,
            ]
            grid.lines.append(Line(cells, opens_group=is_first))
        return grid

    def __repr__(self) -> str:
        return self._grid().text()

    def _repr_html_(self) -> str:
        return self._grid().html()
