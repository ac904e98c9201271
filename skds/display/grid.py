"""A table of text cells, shown as aligned text or as HTML."""

from collections.abc import Collection
from dataclasses import dataclass, field
from html import escape
from typing import NamedTuple

_WIDEST_CELL = 48

# Colours are inherited or translucent, so that any theme suits.
_CELL = "padding:2px 10px;border:none;white-space:pre;background:none;text-align:"
_RULE = "border-top:1px solid rgba(128,128,128,.45);"
_ALERT = "background:rgba(255,80,60,.22);"


class Line(NamedTuple):
    cells: list[str]
    opens_group: bool = False
    is_alert: bool = False


def _shown(text: str) -> str:
    text = text[: _WIDEST_CELL + 1]
    text = text if text.isprintable() else repr(text)[1:-1]
    return text if len(text) <= _WIDEST_CELL else text[: _WIDEST_CELL - 3] + "..."


@dataclass
class Grid:
    title: str
    header: list[str]
    numeric: Collection[str]
    lines: list[Line] = field(default_factory=list)

    def _table(self) -> list[list[tuple[str, bool]]]:
        """The header and the lines as (text, is right-aligned), without the empty columns."""
        width = len(self.header)
        rows = [[*line.cells, *[""] * (width - len(line.cells))] for line in self.lines]
        used = [i for i in range(width) if any(row[i] for row in rows)]
        return [
            [(_shown(row[i]), self.header[i] in self.numeric) for i in used]
            for row in (self.header, *rows)
        ]

    def text(self) -> str:
        table = self._table()
        widths = [max(len(text) for text, _ in column) for column in zip(*table, strict=True)]
        lines = (
            "  ".join(
                text.rjust(width) if is_right else text.ljust(width)
                for (text, is_right), width in zip(row, widths, strict=True)
            ).rstrip()
            for row in table
        )
        return "\n".join([self.title, *lines]).rstrip()

    def html(self) -> str:
        def cells(tag: str, row: list[tuple[str, bool]]) -> str:
            return "".join(
                f'<{tag} style="{_CELL}{"right" if is_right else "left"}">{escape(text)}</{tag}>'
                for text, is_right in row
            )

        header, *rows = self._table()
        body = "".join(
            f'<tr style="background:none;{_RULE * line.opens_group}{_ALERT * line.is_alert}">'
            f"{cells('td', row)}</tr>"
            for line, row in zip(self.lines, rows, strict=True)
        )
        # The classes keep MathJax from reading dollar signs in tags as formulas.
        return (
            '<div class="tex2jax_ignore mathjax_ignore" style="overflow-x:auto">'
            f'<div style="font-weight:bold;padding:4px 10px">{escape(self.title)}</div>'
            '<table style="border-collapse:collapse;border:none;margin:0;table-layout:auto">'
            f"<thead><tr>{cells('th', header)}</tr></thead><tbody>{body}</tbody></table></div>"
        )
