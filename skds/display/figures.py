"""What all drawings share. matplotlib is imported on first use."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from skds.arguments import optional_module

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def axes_for(ax: "Axes | None", **figure: object) -> "Axes":
    if ax is not None:
        return ax
    return optional_module("matplotlib.pyplot", "plot").subplots(layout="constrained", **figure)[1]


def literal(text: object) -> str:
    """matplotlib reads what stands between dollar signs as a formula."""
    return str(text).replace("$", r"\$")


def add_legend(ax: "Axes", handles: Mapping[str, object]) -> None:
    if handles := {label: handle for label, handle in handles.items() if label}:
        # Set afterwards, since matplotlib hides a label that starts with an underscore.
        legend = ax.legend(handles.values(), [" "] * len(handles), frameon=False, fontsize="small")
        for text, label in zip(legend.get_texts(), handles, strict=True):
            text.set_text(literal(label))


def panel(ax: "Axes", side: str, size: float, **share: object) -> "Axes":
    """Give the bottom or the right of `ax` to new axes."""
    spec = ax.get_subplotspec()
    if spec is None:
        bounds = (0, -size - 0.05, 1, size) if side == "bottom" else (1.05, 0, size, 1)
        return ax.inset_axes(bounds, **share)
    if side == "bottom":
        cells = spec.subgridspec(2, 1, height_ratios=[1, size], hspace=0.03)
    else:
        cells = spec.subgridspec(1, 2, width_ratios=[1, size], wspace=0.05)
    ax.set_subplotspec(cells[0])
    return ax.figure.add_subplot(cells[1], **share)
