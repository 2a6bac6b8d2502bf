"""The colours of the drawn formats, for a light page. An editor restyles them by class."""

from torchleaf.views.graph.model import Flow, Role, Tone

INK, PAPER = "#1f2328", "#ffffff"
SUBJECT = "#0969da"
TONES: dict[Tone, str] = {
    "strong": INK,
    "good": "#116329",
    "bad": "#c21f2e",
    "caution": "#8a5a00",
    "faint": "#59636e",
}
FLOWS: dict[Flow, str] = {"yes": "#1a7f37", "maybe": "#59636e", "no": "#818b98"}
BOXES: dict[Role, tuple[str, str]] = {
    "leaf": ("#dafbe1", "#1a7f37"),
    "starved": (PAPER, "#bf8700"),
    "result": (PAPER, "#59636e"),
    "constant": ("#f6f8fa", "#c4ccd4"),
    "lost": ("#ffebe9", "#cf222e"),
    "cut": ("#fff8c5", "#bf8700"),
    "unknown": ("#f6f8fa", "#59636e"),
    "backward": ("#e8ebef", INK),
    "omitted": ("#f6f8fa", "#59636e"),
}
"""The fill and the border."""
DASHED: tuple[Role, ...] = ("unknown", "omitted")
