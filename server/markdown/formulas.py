"""Finds TeX in Markdown, and tells it from prices, shell variables and escaped brackets."""

import re

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline

_LONGEST = 4000  # characters of one formula
_CLOSERS = {"$$": "$$", r"\[": r"\]"}
_DISPLAYED = re.compile(r"\$\$(?!\$)(?P<tex>(?:\\.|[^\\$`])+)\$\$(?![$\d])\s*", re.DOTALL)
_BRACKETED = re.compile(r"\\\[(?P<tex>.+?)\\\]\s*", re.DOTALL)
_PARENTHESISED = re.compile(r"\\\((?P<tex>.+?)\\\)", re.DOTALL)
# A dollar sign that touches a word or a number on its outer side is part of that: US$5, $5-$10, $HOME/$USER.
_INLINE = re.compile(r"(?<![\w$])\$(?P<tex>(?:\\.|[^\\$`\n])+)\$(?=th\b|[^\w${(]|$)", re.ASCII)
_AMOUNT_IN_WORDS = re.compile(r"[\d.,]+\s+\(?[^\W\d]{2,}\s")
_SURELY_TEX = re.compile(r"\\[a-zA-Z]|[\^_]|^\s*[a-zA-Z](\(.*\))?\s*([=<>+-]|$)")


def formulas(parser: MarkdownIt) -> None:
    """A plugin. Its `math` tokens have the TeX as `content`, the source as `markup`, and the display as `info`."""
    parser.inline.ruler.before("escape", "math", _formula)
    parser.block.ruler.before("fence", "math_lines", _formula_lines, {"alt": ["paragraph"]})


def _between_dollars(tex: str) -> bool:
    if tex[0].isspace() and tex[-1].isspace():
        return bool(_SURELY_TEX.search(tex))
    return tex == tex.strip() and not _AMOUNT_IN_WORDS.match(tex)


def _between_brackets(tex: str) -> bool:
    return tex[0].isspace() or "=" in tex or bool(_SURELY_TEX.search(tex))


_KINDS = (
    (_DISPLAYED, str.strip, "block"),
    (_BRACKETED, _between_brackets, "block"),
    (_PARENTHESISED, str.strip, "inline"),
    (_INLINE, _between_dollars, "inline"),
)


def _formula(state: StateInline, silent: bool) -> bool:
    for pattern, is_tex, display in _KINDS:
        found = pattern.match(state.src, state.pos, min(state.posMax, state.pos + _LONGEST))
        if found and is_tex(found["tex"]):
            if not silent:
                token = state.push("math", "math", 0)
                token.content, token.markup, token.info = found["tex"], found[0], display
            state.pos = found.end()
            return True
    return False


def _formula_lines(state: StateBlock, first: int, end: int, interrupts: bool) -> bool:
    """Keeps a formula of several lines in one paragraph, though a line may look like a list or an underline."""

    def line(number: int) -> str:
        return state.src[state.bMarks[number] : state.eMarks[number]].strip()

    if not (closer := _CLOSERS.get(line(first))):
        return False
    if interrupts:  # where $$ may just as well close a formula
        return closer != "$$" or line(first - 1).endswith(":")
    after = first + 1
    while after < end and line(after) and state.sCount[after] >= state.blkIndent:
        after += 1
        if closer in line(after - 1):
            break
    state.push("paragraph_open", "p", 1).map = [first, after]
    inline = state.push("inline", "", 0)
    inline.content, inline.children = "\n".join(map(line, range(first, after))), []
    state.push("paragraph_close", "p", -1)
    state.line = after
    return True
