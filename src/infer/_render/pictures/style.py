"""How pictures look. They are small, so that their text is legible on a phone."""

from typing import Any

from infer.dsl.diagnostics import printable

INK, FAINT, RULE, PAPER = "#1f2430", "#667085", "#e2e5eb", "#ffffff"
COLOURS = ("#3b7dd8", "#e8762c", "#21a179", "#b05fc9", "#d9a514", "#dd4f6e", "#2bb3cf", "#8c8f99")
"""Colours of medium lightness, which stand out on both a light and a dark page."""
MARKERS = "osD^vPXh"
DASHES = ("-", (0, (2.5, 1.5)), (0, (0.8, 1.4)))

WIDTH = 5.0
"""In inches."""

SETTINGS: dict[Any, Any] = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "infer",
    "font.size": 9.5,
    "font.sans-serif": ["DejaVu Sans"],
    "text.color": INK,
    "figure.facecolor": PAPER,
    "figure.constrained_layout.w_pad": 0.08,
    "figure.constrained_layout.h_pad": 0.06,
    "axes.facecolor": "none",
    "axes.edgecolor": FAINT,
    "axes.labelcolor": INK,
    "axes.axisbelow": True,
    **{f"axes.spines.{side}": False for side in ("top", "right", "left", "bottom")},
    "grid.color": RULE,
    **{f"{axis}tick.color": FAINT for axis in "xy"},
    **{f"{axis}tick.{rank}.size": 0 for axis in "xy" for rank in ("major", "minor")},
    "legend.frameon": False,
    "legend.fontsize": 9,
    "legend.title_fontsize": 9,
    "legend.columnspacing": 1.2,
    "legend.handlelength": 1.8,
    "legend.handletextpad": 0.7,
    "lines.linewidth": 1.7,
    "lines.markersize": 4.5,
    "lines.solid_capstyle": "round",
}


def shortened(text: str, most: int) -> str:
    """Cut in the middle, since names tend to differ at their ends."""
    text = printable(text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-((most - 1) // 2) :]}"


def tick(value: float, _position: object = None) -> str:
    for size, suffix in ((1e15, ""), (1e12, "T"), (1e9, "G"), (1e6, "M")):
        if abs(value) >= size:
            return f"{value / size:g}{suffix}" if suffix else f"{value:g}"
    return f"{value + 0.0:,g}"
