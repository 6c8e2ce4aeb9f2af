"""/tokenize and /detokenize"""

import codecs
from functools import cache

from fastapi import Response
from pydantic import StrictInt

from slotwise.server.api.http.pieces import LargeJson, long_array, long_text, runs
from slotwise.server.api.http.routing import Body, Json, Loaded, new_router
from slotwise.server.tasks import prompts

router = new_router("llama-server")


class TokenizeBody(Body):
    content: str | list[StrictInt | str] = ""
    add_special: bool = False
    parse_special: bool = True
    with_pieces: bool = False


class DetokenizeBody(Body):
    tokens: list[StrictInt] = []


@router.post("/tokenize")
async def tokenize(body: TokenizeBody, runtime: Loaded) -> Response:
    parts = [body.content] if isinstance(body.content, str) else body.content
    tokens = await runtime.prepare(prompts.plain_tokens, runtime, parts, body.add_special, body.parse_special)

    @cache
    def with_piece(token: int) -> Json:
        return {"id": token, "piece": _text_or_bytes(runtime.vocabulary.pieces[token])}

    return LargeJson({"tokens": long_array(tokens, with_piece) if body.with_pieces else long_array(tokens)})


@router.post("/detokenize")
async def detokenize(body: DetokenizeBody, runtime: Loaded) -> Response:
    def check() -> None:
        for token in body.tokens:
            prompts.checked_token(runtime, token, "tokens")

    await runtime.prepare(check)
    pieces = runtime.vocabulary.pieces
    data = (b"".join(pieces[token] for token in run) for run in runs(body.tokens))
    return LargeJson({"content": long_text(codecs.iterdecode(data, "utf-8", "replace"))})


def _text_or_bytes(piece: bytes) -> str | list[int]:
    try:
        return piece.decode()
    except UnicodeDecodeError:
        return list(piece)
