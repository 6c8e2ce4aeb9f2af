"""/tokenize and /detokenize"""

from fastapi import Response
from pydantic import StrictInt

from slotwise.server.api.http.routing import Body, Loaded, json_reply, new_router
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
    def work() -> Response:
        parts = [body.content] if isinstance(body.content, str) else body.content
        tokens = prompts.plain_tokens(runtime, parts, body.add_special, body.parse_special)
        if not body.with_pieces:
            return json_reply({"tokens": tokens})
        pieces = {
            token: {"id": token, "piece": _text_or_bytes(runtime.vocabulary.pieces[token])} for token in set(tokens)
        }
        return json_reply({"tokens": [pieces[token] for token in tokens]})

    return await runtime.prepare(work)


@router.post("/detokenize")
async def detokenize(body: DetokenizeBody, runtime: Loaded) -> Response:
    return json_reply({"content": await runtime.prepare(prompts.detokenize, runtime, body.tokens)})


def _text_or_bytes(piece: bytes) -> str | list[int]:
    try:
        return piece.decode()
    except UnicodeDecodeError:
        return list(piece)
