"""Pictures of signals, side by side. They are drawn with Pillow, which is quick to import."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from dawnsi import memory

_TITLE, _GAP, _SCALE = 22, 8, 18  # pixels
_HEAT = np.array([(0, 0, 4), (80, 18, 123), (182, 54, 121), (251, 136, 97), (252, 253, 191)])
_LINES = ("#1f77b4", "#ff7f0e", "#2ca02c", "#d62728")


class Panel(NamedTuple):
    title: str
    signal: np.ndarray
    """(C, *spatial). A volume shows its middle slice."""
    span: tuple[float, float] | None = None
    """The values for black and white. The default is the signal's own."""
    heat: bool = False
    """Show magnitudes, such as a std, on a colour scale."""


def span_of(signal: np.ndarray) -> tuple[float, float]:
    """In a large picture, a few extreme pixels do not count."""
    preview = _preview(signal, 512)
    if not np.isfinite(preview).any():
        return 0, 1
    tail = 0.0
    if preview.size > 2**14:
        tail = 1e-3
    low, high = np.nanquantile(preview, [tail, 1 - tail]).tolist()
    return low, high


def gallery(rows: Sequence[Sequence[Panel]], size: int = 256) -> Image.Image:
    """A grid of titled panels, each `size` pixels square."""
    width = size + _GAP
    height = size + _TITLE + _SCALE
    sheet = Image.new("RGB", (max(map(len, rows)) * width + _GAP, len(rows) * height), "white")
    font = ImageFont.load_default(14 if size > 200 else 11)
    for row, panels in enumerate(rows):
        for column, panel in enumerate(panels):
            cell = _Cell(sheet, font, _GAP + column * width, row * height + _TITLE, size)
            cell.draw(panel)
    return sheet


@dataclass(frozen=True)
class _Cell:
    """The square that one panel takes on the sheet."""

    sheet: Image.Image
    font: ImageFont.FreeTypeFont | ImageFont.ImageFont
    left: int
    top: int
    size: int

    def draw(self, panel: Panel) -> None:
        self._text(self.size / 2, -4, panel.title, "md")
        signal = _preview(panel.signal, 2 * self.size)
        if signal.ndim == 2:
            self._draw_curves(signal)
        elif panel.heat:
            self._draw_heat_map(signal, panel.span)
        else:
            self._draw_picture(signal, panel.span)

    def _draw_curves(self, signal: np.ndarray) -> None:
        low, high = span_of(signal)
        self._paste(_line_plot(signal, low, high, self.size))
        self._text(self.size / 2, self.size, f"{low:.3g} to {high:.3g}", "ma")

    def _draw_heat_map(self, signal: np.ndarray, span: tuple[float, float] | None) -> None:
        size = self.size
        magnitude = np.sqrt(np.square(signal).mean(0))
        _, high = span or span_of(magnitude[None])
        self._paste(_resize(_heat_colours(magnitude / (high or 1)), size))
        bar = _heat_colours(np.linspace(0, 1, size // 2)[None].repeat(8, 0))
        self.sheet.paste(Image.fromarray(bar), (self.left + size // 4, self.top + size + 4))
        self._text(size // 4 - 3, size, "0", "ra")
        self._text(3 * size // 4 + 3, size, f"{high:.3g}", "la")

    def _draw_picture(self, signal: np.ndarray, span: tuple[float, float] | None) -> None:
        low, high = span or span_of(signal)
        shades = np.nan_to_num((signal - low) / ((high - low) or 1)).clip(0, 1)
        shades = np.moveaxis(shades, 0, -1) if len(shades) == 3 else shades.mean(0)
        self._paste(_resize((255 * shades).round().astype(np.uint8), self.size))

    def _paste(self, picture: Image.Image) -> None:
        left = self.left + (self.size - picture.width) // 2
        top = self.top + (self.size - picture.height) // 2
        self.sheet.paste(picture, (left, top))

    def _text(self, x: float, y: float, text: str, anchor: str) -> None:
        position = (self.left + x, self.top + y)
        ImageDraw.Draw(self.sheet).text(position, text, "black", self.font, anchor)


def save_png(figure: Any, target: Any) -> None:
    """A gallery, or a Matplotlib figure."""
    if isinstance(figure, Image.Image):
        figure.save(target, "png")
    else:
        figure.savefig(target, format="png", dpi=100)


def _preview(signal: np.ndarray, side: int) -> np.ndarray:
    """The middle slice, subsampled to at most `side` pixels a side. A curve keeps more."""
    whole = signal
    while signal.ndim > 3:
        signal = signal[:, signal.shape[1] // 2]
    if signal.ndim <= 2:
        side *= 32
    step = math.ceil(max(signal.shape[1:]) / side)
    preview = signal[(slice(None), *[slice(None, None, step)] * (signal.ndim - 1))].astype(float)
    memory.release(whole)
    return preview


def _heat_colours(fractions: np.ndarray) -> np.ndarray:
    stops = np.linspace(0, 1, len(_HEAT))
    colours = [np.interp(np.nan_to_num(fractions), stops, channel) for channel in _HEAT.T]
    return np.stack(colours, -1).astype(np.uint8)


def _resize(pixels: np.ndarray, size: int) -> Image.Image:
    """Fit a picture in a square. One over twice as long as wide, as a sinogram is, fills it."""
    picture = Image.fromarray(pixels)
    longest = max(picture.size)
    if longest > 2 * min(picture.size):
        sides = [size, size]
    else:
        sides = [max(round(side * size / longest), 1) for side in picture.size]
    if longest < size:
        return picture.resize(sides, Image.Resampling.NEAREST)
    return picture.resize(sides, Image.Resampling.BOX)


def _line_plot(signal: np.ndarray, low: float, high: float, size: int) -> Image.Image:
    """One line for each channel, drawn at twice the size and reduced, for smooth edges."""
    fine = 2 * size
    picture = Image.new("RGB", (fine, fine), "white")
    draw = ImageDraw.Draw(picture)
    draw.rectangle((0, 0, fine - 1, fine - 1), outline="grey", width=2)
    x = (np.arange(signal.shape[1]) + 0.5) * fine / signal.shape[1]
    for values, colour in zip(signal, _LINES, strict=False):
        y = fine * (0.95 - 0.9 * (values - low) / ((high - low) or 1))
        points = np.c_[x, y][np.isfinite(values)]
        if len(points) == 1:  # a line needs two points
            points = np.repeat(points, 2, 0)
        draw.line(points.ravel().tolist(), colour, 3)
    return picture.reduce(2)
