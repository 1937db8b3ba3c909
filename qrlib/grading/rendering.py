"""Text for a feedback page, with its maths typeset and its pasted pictures shown.

Maths becomes MathML, which browsers draw with no script and no network. A student's
words are never read as Markdown or HTML.
"""

import html
import re
from collections.abc import Mapping
from urllib.parse import unquote
from xml.etree.ElementTree import Element

import mistune
from latex2mathml.converter import convert_to_element
from markupsafe import Markup, escape

from qrlib.grading.pictures import PICTURE, data_address

MAX_FORMULAS = 2000  # On one page. Any others are left as they were typed.
MAX_FORMULA = 2000  # Characters.

# No part can hold its own opening, so that a search takes linear time.
_MATHS = re.compile(
    r"`[^`]*`|\\\$"
    r"|\$\$(?P<block>[^$]+)\$\$"
    r"|\\?\\\[(?P<brackets>(?:(?!\\?\\[\[\]]).)++)\\?\\\]"
    r"|(?P<environment>\\begin\{(?P<name>(?:align|equation|gather)\*?)\}"
    r"(?:(?!\\(?:begin|end)\{(?P=name)\}).)*+\\end\{(?P=name)\})"
    r"|\\?\\\((?P<round>(?:(?!\\?\\[()]).)++)\\?\\\)"
    # "$5 and $10" is money: maths hugs its dollars, or has a sign of its own.
    r"|\$(?=[^\s$][^$]*(?<!\s)\$|[^$]*[\\^_=])(?P<inline>(?:(?!\n\n)[^$])++)\$(?!\d)",
    re.DOTALL,
)
_MACRO = re.compile(r"\\([egx]?def|let|(re)?new|Declare|provide)(?!t|line)")
# What Jupyter typesets, in words that the converter knows.
_RESPELT = {
    r"\\(begin|end)\{(equation|gather)\*?\}": "",
    r"\\(begin|end)\{align(ed)?\}": r"\\\1{align*}",
    r"\\arg(?![a-z])": r"\\operatorname{arg}",
}
_TAGS = re.compile(
    r"math|m(i|n|o|row|text|space|frac|sqrt|root|style|padded|su[bp]|subsup"
    r"|under|over|underover|table|tr|td)"
)
_ATTRIBUTES = re.compile(
    r"accent|columnalign|display|displaystyle|fence|form|linethickness|mathvariant"
    r"|movablelimits|stretchy|width|[lr]space|m(in|ax)size"
)
_VALUE = re.compile(r"[a-z ]+|\d?\.?\d*[a-z]*")


class Renderer:
    """Renders the text of one page."""

    def __init__(self) -> None:
        self.formulas = 0

    def typed(self, text: str, pictures: Mapping[str, str] | None = None) -> Markup:
        """Return a student's text as they typed it, but for maths and pictures.

        Examples
        --------
        >>> print(Renderer().typed("<b> costs $5 or $6"))
        &lt;b&gt; costs $5 or $6
        """
        unshown, parts, start = dict(pictures or {}), [], 0
        for match in PICTURE.finditer(text):
            parts.append(self._with_maths(text[start : match.start()]))
            address = match["linked"] or match["tagged"] or match["bare"]
            name = unquote(address.removeprefix("attachment:"))
            # Each attachment is shown once, so a page is no larger than its notebook.
            source = data_address(unshown.pop(name, address))
            alt = match["alt"] or "A picture pasted into the answer"
            picture = Markup('<img alt="{}" src="{}">').format(alt, source)
            parts.append(
                picture if source else escape(f"[Picture not shown: {name:.80}]")
            )
            start = match.end()
        return Markup().join([*parts, self._with_maths(text[start:])])

    def markdown(self, text: str, pictures: Mapping[str, str] | None = None) -> Markup:
        """Return the instructor's own text, formatted."""
        parts: list[str] = []

        def set_aside(match: re.Match[str]) -> str:
            if match.re is _MATHS and not match.lastgroup:
                return match[0]
            parts.append(self.typed(match[0], pictures))
            return f"\ue000{len(parts) - 1}\ue000"  # A character for private use.

        text = _MATHS.sub(set_aside, PICTURE.sub(set_aside, text.replace("\ue000", "")))
        page = str(mistune.create_markdown(plugins=["table"])(text))
        return Markup(re.sub("\ue000(\\d+)\ue000", lambda m: parts[int(m[1])], page))

    def _with_maths(self, text: str) -> Markup:
        parts, start = [], 0
        for match in _MATHS.finditer(text):
            parts += [escape(text[start : match.start()]), self._formula(match)]
            start = match.end()
        return Markup().join([*parts, escape(text[start:])])

    def _formula(self, match: re.Match[str]) -> Markup:
        inline = match["inline"] or match["round"]
        latex = inline or match["block"] or match["brackets"] or match["environment"]
        if not latex:
            return escape("$" if match[0] == r"\$" else match[0])
        self.formulas += 1
        is_too_much = self.formulas > MAX_FORMULAS or len(latex) > MAX_FORMULA
        if is_too_much or _MACRO.search(latex):  # A macro can grow without bound.
            return escape(match[0])
        for unknown, known in _RESPELT.items():
            latex = re.sub(unknown, known, latex)
        try:
            return _markup(
                convert_to_element(latex, display="inline" if inline else "block")
            )
        except Exception:  # The converter has many errors, with no base in common.
            return escape(match[0])


def _markup(element: Element) -> Markup:
    """Write MathML with only the tags and attributes that shape a formula."""
    tag = element.tag if _TAGS.fullmatch(element.tag) else "mrow"
    attributes = "".join(
        f' {name}="{value}"'
        for name, value in element.items()
        if _ATTRIBUTES.fullmatch(name) and _VALUE.fullmatch(value)
    )
    inside = escape(html.unescape(element.text or "")) + Markup().join(
        map(_markup, element)
    )
    return Markup(f"<{tag}{attributes}>{inside}</{tag}>")
