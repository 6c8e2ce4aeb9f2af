"""Reranking, in the shapes of Jina and Cohere (`documents`), and of Text Embeddings Inference (`texts`)."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Annotated

from fastapi import Response
from pydantic import Field

from slotwise.server.api.common.images import load_images
from slotwise.server.api.common.truncation import Truncating
from slotwise.server.api.http.context import RequestContext
from slotwise.server.api.http.dialect import Dialect
from slotwise.server.api.http.pieces import LargeJson
from slotwise.server.api.http.routing import Body, Context, Json, Loaded, new_id, new_router
from slotwise.server.conversation import IMAGE_MARK
from slotwise.server.errors import RequestError
from slotwise.server.runtime import Runtime
from slotwise.server.tasks.embed import MOST_INPUTS, Passage
from slotwise.server.tasks.rerank import Ranking, rerank

router = new_router("Embeddings")
DIALECT = Dialect([router])


class Item(Body):
    text: str | list[str] = ""
    image: str | list[str] = []
    video: None = Field(None, description="Not supported")


Items = Annotated[list[str | Item], Field(max_length=MOST_INPUTS)]


class RerankRequest(Truncating):
    query: str | Item
    documents: Items | None = None
    texts: Items | None = None
    model: str | None = None
    top_n: int | None = Field(None, ge=0)
    max_tokens_per_doc: int | None = Field(None, ge=1, description="Cut each document to this many tokens")
    return_text: bool = Field(False, description="With `texts`")
    return_documents: bool = Field(False, description="With `documents`")


@router.post("/v1/rerank")
@router.post("/v1/reranking", include_in_schema=False)
@router.post("/rerank", include_in_schema=False)
@router.post("/reranking", include_in_schema=False)
async def rerank_documents(body: RerankRequest, runtime: Loaded, context: Context) -> Response:
    reply = await _reply(body, runtime, context)
    return LargeJson(reply["results"] if _is_tei(body) else reply)


@router.post("/v2/rerank")
async def cohere_rerank(body: RerankRequest, runtime: Loaded, context: Context) -> Response:
    """Cohere's API cuts a long document unless told not to."""
    reply = await _reply(body, runtime, context, cuts=True)
    meta = {"api_version": {"version": "2"}, "tokens": {"input_tokens": reply["usage"]["prompt_tokens"]}}
    return LargeJson({"id": new_id("rerank-"), "meta": meta} | reply)


def _is_tei(body: RerankRequest) -> bool:
    return body.texts is not None and not body.documents


async def _reply(body: RerankRequest, runtime: Runtime, context: RequestContext, cuts: bool = False) -> Json:
    documents, ranking = await rank(body, runtime, context.owner, cuts)
    context.usages = ranking.usages

    def results() -> Iterator[Json]:
        for index in ranking.order[: body.top_n]:
            score, text = ranking.scores[index], documents[index].text.rstrip(IMAGE_MARK)
            if _is_tei(body):
                yield {"index": index, "score": score} | ({"text": text} if body.return_text else {})
            else:
                echo = {"document": {"text": text}} if body.return_documents else {}
                yield {"index": index, "relevance_score": score} | echo

    usage = {"prompt_tokens": ranking.tokens, "total_tokens": ranking.tokens}
    return {"model": runtime.name, "object": "list", "usage": usage, "results": results()}


async def rank(body: RerankRequest, runtime: Runtime, owner: str, cuts: bool = False) -> tuple[list[Passage], Ranking]:
    if not runtime.purpose.embeds or runtime.backend.pooling != "rank":
        message = "This server does not support reranking. Start it with `--reranking` and a model trained to rerank"
        raise RequestError(message, 501, "not_supported_error")
    if (items := body.texts if _is_tei(body) else body.documents) is None:
        raise RequestError('"documents" or "texts" must be provided', field="documents")
    most = body.max_tokens_per_doc
    truncation = body.cutting(by_default=cuts or most is not None)
    if most and not truncation:
        raise RequestError("max_tokens_per_doc cuts documents, which truncate forbids")
    query, *documents = await _passages(runtime, [body.query, *items])
    return documents, await rerank(runtime, query, documents, owner, truncation, most)


async def _passages(runtime: Runtime, items: Sequence[str | Item]) -> list[Passage]:
    urls = [[] if isinstance(item, str) else _listed(item.image) for item in items]
    images = iter(await load_images(runtime, [url for each in urls for url in each]))
    texts = [item if isinstance(item, str) else "".join(_listed(item.text)) for item in items]
    return [
        Passage(text + IMAGE_MARK * len(each), list(islice(images, len(each))))
        for text, each in zip(texts, urls, strict=True)
    ]


def _listed(value: str | list[str]) -> list[str]:
    return [value] if isinstance(value, str) else value
