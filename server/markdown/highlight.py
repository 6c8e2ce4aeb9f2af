"""Source code to spans in the few classes that the page colours."""

import time
from functools import cache
from itertools import groupby
from typing import Any

from pygments import token
from pygments.lexer import Lexer
from pygments.lexers import get_all_lexers, get_lexer_by_name

# Lexers are regular expressions, some of them slow on odd input.
_MAX_LINE = 500
_MAX_CHARACTERS = 30_000
_MAX_SECONDS = 0.5

_LANGUAGES = {alias for _, aliases, *_ in get_all_lexers(plugins=False) for alias in aliases}
_NICKNAMES = {"yml": "yaml", "jsonc": "json", "h": "c", "mjs": "js"}
_CLASSES = {
    "comment": (token.Comment, token.Generic.Prompt),
    "keyword": (token.Keyword, token.Operator.Word, token.Name.Tag),
    "string": (token.String, token.Generic.Inserted),
    "number": (token.Number, token.Name.Constant, token.Name.Attribute, token.Generic.Deleted),
    "name": (token.Name.Function, token.Name.Class, token.Name.Builtin, token.Name.Decorator, token.Generic.Heading),
}


def highlight(code: str, language: str) -> list[Any]:
    """Nodes whose text, joined, is exactly `code`."""
    language = _NICKNAMES.get(language.lower(), language.lower())
    if language not in _LANGUAGES or len(code) > _MAX_CHARACTERS or max(map(len, code.split("\n"))) > _MAX_LINE:
        return [code]
    lexer = _lexer(language)
    deadline = time.thread_time() + _MAX_SECONDS
    pieces = []
    for _, kind, text in lexer.get_tokens_unprocessed(code):
        if time.thread_time() > deadline:
            return [code]
        pieces.append((_class(kind), text))
    if "".join(text for _, text in pieces) != code:  # a few lexers drop an unfinished last line
        return [code]
    runs = ((name, "".join(text for _, text in run)) for name, run in groupby(pieces, lambda piece: piece[0]))
    return [["span", {"class": name}, text] if name else text for name, text in runs]


@cache
def _lexer(language: str) -> Lexer:
    return get_lexer_by_name(language)


@cache
def _class(kind: Any) -> str:
    return next((name for name, families in _CLASSES.items() if any(kind in family for family in families)), "")
