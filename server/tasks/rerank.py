"""How well each document answers a query, by a model that reads the two together."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

from slotwise.server.errors import RequestError
from slotwise.server.models.importer import SECOND_SEGMENT_KEY
from slotwise.server.runtime import Runtime
from slotwise.server.tasks.embed import Passage, Truncation, checked, naming, read_vectors
from slotwise.server.tasks.overflow import refuse_if_overlong
from slotwise.server.tasks.prompts import rendered_tokens
from slotwise.slots.request import Usage
from slotwise.slots.tokens import TokenCache

_TEMPLATE_KEY = "tokenizer.chat_template.rerank"
_PLACEHOLDER = re.compile(r"\{(query|document)\}")
_SEAMS = 8  # tokens that a pair may gain when it is tokenised as one text
_MOST_TOKENS = 1 << 25  # in all the pairs of a request, each of which repeats the query


@dataclass(frozen=True, slots=True)
class Ranking:
    scores: list[float]  # in the order of the documents
    tokens: int
    usages: Sequence[Usage] = field(default=(), repr=False, compare=False)

    @property
    def order(self) -> list[int]:
        """The documents' indices, best first."""
        return sorted(range(len(self.scores)), key=lambda index: -self.scores[index])


async def rerank(
    runtime: Runtime,
    query: Passage,
    documents: Sequence[Passage],
    owner: str = "",
    truncation: Truncation | None = None,
    document_tokens: int | None = None,
) -> Ranking:
    """With `truncation`, a pair that is too long is cut, and so is a document of more than `document_tokens`."""
    prompts = await runtime.prepare(_prompts, runtime, query, documents, truncation, document_tokens)
    usages: list[Usage] = []
    vectors = await read_vectors(runtime, prompts, owner, usages)
    return Ranking([float(rows[0, 0]) for rows in vectors], sum(map(len, prompts)), usages)


def _prompts(
    runtime: Runtime, query: Passage, documents: Sequence[Passage], truncation: Truncation | None, most: int | None
) -> list[TokenCache]:
    pairs = (_Templated if _TEMPLATE_KEY in runtime.model.metadata else _Framed)(runtime, query, truncation)
    prompts, total = [], 0
    for index, document in enumerate(documents):
        try:
            prompts.append(checked(runtime, pairs.cut(document, most) or pairs.whole(document)))
        except RequestError as error:
            raise naming(f"document {index}, with the query", error) from None
        if (total := total + len(prompts[-1])) > _MOST_TOKENS:
            raise RequestError(f"the pairs hold more than {_MOST_TOKENS:,} tokens: send fewer documents at a time")
    return prompts


class _Pairs(ABC):
    """Makes a prompt of the query and each document."""

    def __init__(self, runtime: Runtime, query: Passage, truncation: Truncation | None) -> None:
        self._runtime = runtime
        self._query = query
        self._truncation = truncation

    @abstractmethod
    def whole(self, document: Passage) -> TokenCache: ...

    @abstractmethod
    def _joined(self, query: Sequence[int], document: Sequence[int]) -> TokenCache: ...

    def cut(self, document: Passage, most: int | None) -> TokenCache | None:
        """None if nothing is to be cut. The longer of the two loses tokens first."""
        if not (truncation := self._truncation) or self._query.images or document.images:
            return None
        query, tokens = self._query_tokens, self._tokens(document)
        room = truncation.limit(self._runtime) - len(self._joined([], []))
        if room < 2:
            raise RequestError("the limit leaves no room for text beside the model's own markers")
        kept = min(len(tokens), most or room, max(room - len(query), room // 2))
        if kept == len(tokens) and len(query) + kept <= room - _SEAMS:
            return None
        return self._joined(truncation.cut(query, room - kept), truncation.cut(tokens, kept))

    @cached_property
    def _query_tokens(self) -> list[int]:
        return self._tokens(self._query)

    def _tokens(self, passage: Passage) -> list[int]:
        if self._truncation:
            return self._runtime.vocabulary.tokenize(self._truncation.text(self._runtime, passage.text))
        refuse_if_overlong(self._runtime, [passage.text])
        return self._runtime.vocabulary.tokenize(passage.text)


class _Templated(_Pairs):
    def whole(self, document: Passage) -> TokenCache:
        runtime, template = self._runtime, self._runtime.model.metadata[_TEMPLATE_KEY]
        passages = {"query": self._query, "document": document}
        refuse_if_overlong(runtime, [self._query.text, document.text])
        written = {name: runtime.template.tokenizer.escape(passage.text) for name, passage in passages.items()}
        images = [image for name in _PLACEHOLDER.findall(template) for image in passages[name].images]
        text = _PLACEHOLDER.sub(lambda found: written[found[1]], template)
        return rendered_tokens(runtime, text, images, add_bos=False)

    def _joined(self, query: Sequence[int], document: Sequence[int]) -> TokenCache:
        given = {"query": query, "document": document}
        return TokenCache(chain.from_iterable(given[part] if isinstance(part, str) else part for part in self._parts))

    @cached_property
    def _parts(self) -> list[str | list[int]]:
        """The template's own tokens, with the name of each placeholder between them."""
        parts = _PLACEHOLDER.split(self._runtime.model.metadata[_TEMPLATE_KEY])
        tokenize = self._runtime.template.tokenizer.tokenize
        return [part if index % 2 else tokenize(part, add_bos=False) for index, part in enumerate(parts)]


class _Framed(_Pairs):
    """The pair between the tokeniser's own markers, as in [CLS] query [SEP] document [SEP]."""

    def whole(self, document: Passage) -> TokenCache:
        if self._query.images or document.images:
            raise RequestError("this model has no rerank template, so it cannot rank images")
        return self._joined(self._query_tokens, self._tokens(document))

    def _joined(self, query: Sequence[int], document: Sequence[int]) -> TokenCache:
        vocabulary = self._runtime.vocabulary
        closing = vocabulary.eos if vocabulary.eos >= 0 else vocabulary.sep
        end = [closing] if vocabulary.adds_eos and closing >= 0 else []
        offset = int(self._runtime.model.metadata.get(SECOND_SEGMENT_KEY, 0))
        first = [*[vocabulary.bos] * vocabulary.adds_bos, *query, *end, *[vocabulary.sep] * vocabulary.adds_sep]
        return TokenCache(first + [token + offset for token in (*document, *end)])
