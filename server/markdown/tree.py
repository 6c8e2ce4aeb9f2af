"""Markdown to a tree that the page builds its elements from. No HTML is ever made, so none can be injected.

A node is a string, or `[tag, attributes, *children]`.
"""

import re
from collections.abc import Sequence
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token

from slotwise.server.markdown.formulas import formulas
from slotwise.server.markdown.highlight import highlight
from slotwise.server.markdown.mathml import typeset

Node = Any

_MAX_DEPTH = 40
_LINKABLE = re.compile(r"https?://|mailto:", re.IGNORECASE)
# An address keeps the brackets that it opens, and leaves the sentence its punctuation, in any script.
_PUNCTUATION = r"«»\u201c\u201d\u060c\u061f\u3001\u3002\u3008-\u3011\uff01\uff08\uff09\uff0c\uff1a\uff1b\uff1f"
_IN_URL = rf"""[^\s<>"()\[\]{{}}{_PUNCTUATION}]"""
_BRACKETS = rf"[(\[{{](?:{_IN_URL}|[(\[{{]{_IN_URL}*[)\]}}])*[)\]}}]"
_BARE_URL = re.compile(rf"(https?://(?:{_IN_URL}|{_BRACKETS})+(?<!['.,;:!?]))")
_TASK = re.compile(r"\[([ xX])\] ")
_PARSER = MarkdownIt("js-default", {"maxNesting": _MAX_DEPTH}).use(formulas)  # has tables; HTML stays text


def render(text: str, growing: bool = False, coloured: bool = True) -> dict[str, Any]:
    """`done` holds the blocks of the first `lines` lines, which no further text can change. `open` holds the rest.

    Unless `coloured`, code has no colours and formulas stay as their source, which is cheaper.
    """
    tokens = _PARSER.parse(text)
    ended_lines = text.count("\n")
    split, lines = len(tokens), ended_lines
    if growing:
        # A block is finished once the next one has a whole line: half a line, such as "2", may yet join a list.
        starts = [(index, token.map[0]) for index, token in enumerate(tokens) if token.level == 0 and token.map]
        split, lines = max((start for start in starts if start[1] < ended_lines), default=(0, 0))
    return {"done": _nodes(tokens[:split], coloured), "lines": lines, "open": _nodes(tokens[split:], coloured)}


def _nodes(tokens: Sequence[Token], coloured: bool = False) -> list[Node]:
    stack: list[list[Node]] = [["", {}]]
    skipped = 0
    for token in tokens:
        if token.hidden:  # the paragraphs of a tight list
            continue
        if token.nesting == 0:
            stack[-1] += _leaves(token, stack, coloured)
        elif skipped or (token.nesting > 0 and len(stack) > _MAX_DEPTH):  # emphasis can nest without end
            skipped += token.nesting
        elif token.nesting > 0:
            stack[-1].append(element := _element(token))
            stack.append(element)
        else:
            stack.pop()
    return stack[0][2:]


def _element(token: Token) -> list[Node]:
    if token.tag == "a":
        return _link(str(token.attrs["href"]))
    if "style" in token.attrs:  # a column's alignment; the policy forbids inline styles
        return [token.tag, {"class": str(token.attrs["style"]).removeprefix("text-align:")}]
    return [token.tag, {"start": token.attrs["start"]} if "start" in token.attrs else {}]


def _link(address: str, *children: Node) -> list[Node]:
    return ["a", {"href": address}, *children] if _LINKABLE.match(address) else ["span", {}, *children]


def _leaves(token: Token, stack: list[list[Node]], coloured: bool) -> list[Node]:
    match token.type:
        case "inline":
            nodes = _nodes(token.children or (), coloured)
            first_in_item = stack[-1] == ["li", {}] and nodes and isinstance(nodes[0], str)
            if first_in_item and (task := _TASK.match(nodes[0])):
                nodes[0] = ("☐ " if task[1] == " " else "☑ ") + nodes[0][task.end() :]
            return nodes
        case "fence" | "code_block":
            language = next(iter(token.info.split()), "")[:32]
            return [["pre", {"language": language}, *highlight(token.content, language if coloured else "")]]
        case "code_inline":
            return [["code", {}, token.content]]
        case "math":
            return [(coloured and typeset(token.content, token.info)) or ["code", {}, token.markup.rstrip()]]
        case "image":  # loading it would tell another host what the reply holds
            return [_link(str(token.attrs["src"]), f"[image: {token.content}]" if token.content else "[image]")]
        case "softbreak" | "hardbreak":
            return [["br", {}]]
        case "hr":
            return [["hr", {}]]
    if any(element[0] == "a" for element in stack):
        return [token.content]
    parts = _BARE_URL.split(token.content)
    return [_link(part, part) if index % 2 else part for index, part in enumerate(parts) if part]
