"""TeX to nodes of MathML, which browsers typeset without a script."""

import html
import re
import unicodedata
from typing import Any
from xml.etree.ElementTree import Element

_MAX_DEPTH = 60
# Layout only: no address, style or colour. A value is a word, or a length too small to cover other text.
_ATTRIBUTES = {
    *("accent", "columnalign", "display", "displaystyle", "fence", "form", "largeop", "linethickness", "lspace"),
    *("mathvariant", "maxsize", "minsize", "movablelimits", "notation", "rspace", "scriptlevel", "stretchy", "width"),
}
_VALUE = re.compile(r"[a-z-]+|\d(\.\d+)?(em|ex|pt|px)?")
_REFERENCE = re.compile(r"&#x[0-9A-Fa-f]+;")  # the library leaves these in its text
_SPACED = re.compile(r"[a-z]{2,}|[±∓]")  # the library would run sin and ± into what is beside them
_ALIGNED = re.compile(r"(\\(?:begin|end))\{aligned\}")


def typeset(tex: str, display: str) -> list[Any] | None:
    """None if the TeX is faulty or nests too deeply."""
    from latex2mathml.converter import convert_to_element  # most replies have no formula

    try:
        return _node(convert_to_element(_ALIGNED.sub(r"\1{align*}", tex), display=display), _MAX_DEPTH)
    except Exception:  # its errors share no base class
        return None


def _node(element: Element, depth: int) -> list[Any]:
    if not depth:
        raise RecursionError
    attributes = {name: value for name, value in element.items() if name in _ATTRIBUTES and _VALUE.fullmatch(value)}
    text = _REFERENCE.sub(lambda found: html.unescape(found[0]), element.text or "")
    if element.tag == "mi" and _SPACED.fullmatch(text):
        return ["mo", {"lspace": "0.17em", "rspace": "0.17em"}, text]
    if style := attributes.get("mathvariant"):
        text = "".join(_styled(character, style) for character in text)
    return [element.tag, attributes, *filter(None, [text]), *(_node(child, depth - 1) for child in element)]


def _styled(character: str, style: str) -> str:
    """Chromium ignores `mathvariant`, but Unicode has the bold, script and other letters."""
    name = re.sub("LATIN |GREEK |LETTER ", "", unicodedata.name(character, ""))
    try:
        return unicodedata.lookup(f"MATHEMATICAL {style.replace('bold-', 'bold ')} {name}")
    except KeyError:
        return character
