"""Pictures of signals, side by side."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_LONGEST_SIDE = 1024


class Panel(NamedTuple):
    title: str
    signal: np.ndarray
    """(C, *spatial). A volume shows its middle slice."""
    span: tuple[float, float] | None = None
    """The values for black and white. The default is the signal's own."""
    heat: bool = False
    """Show magnitudes, such as a std, on a colour scale."""


def span_of(signal: np.ndarray) -> tuple[float, float]:
    return float(signal.min()), float(signal.max())


def gallery(rows: Sequence[Sequence[Panel]], size: float = 2.6) -> "Figure":
    from matplotlib.figure import Figure

    figure = Figure((size * len(rows[0]), (size + 0.25) * len(rows)), layout="constrained")
    for panels, line in zip(
        rows, figure.subplots(len(rows), len(rows[0]), squeeze=False), strict=True
    ):
        for panel, axes in zip(panels, line, strict=True):
            axes.set_title(panel.title, fontsize=10, parse_math=False)
            _draw(panel, axes)
    return figure


def _draw(panel: Panel, axes: "Axes") -> None:
    signal = panel.signal
    if signal.ndim == 2:
        axes.plot(signal.T, linewidth=0.8)
        return
    if signal.ndim == 4:
        signal = signal[:, signal.shape[1] // 2]
    step = -(-max(signal.shape[1:]) // _LONGEST_SIDE)
    signal = signal[:, ::step, ::step].astype(float)
    shape = "auto" if max(signal.shape[1:]) > 2 * min(signal.shape[1:]) else "equal"
    axes.set(xticks=[], yticks=[], aspect=shape, box_aspect=1 if shape == "auto" else None)
    if panel.heat:
        magnitude = np.sqrt(np.square(signal).mean(0))
        top = panel.span[1] if panel.span else None
        image = axes.imshow(magnitude, cmap="magma", vmin=0, vmax=top, aspect=axes.get_aspect())
        bar = axes.figure.colorbar(image, cax=axes.inset_axes((1.02, 0, 0.04, 1)))
        bar.ax.tick_params(labelsize=8)
        return
    low, high = panel.span or span_of(signal)
    shades = ((signal - low) / ((high - low) or 1)).clip(0, 1)
    picture = np.moveaxis(shades, 0, -1) if len(shades) == 3 else shades.mean(0)
    axes.imshow(picture, cmap="gray", vmin=0, vmax=1, aspect=axes.get_aspect())
