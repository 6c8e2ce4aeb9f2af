"""How well each document answers a query, by a model that reads the two together."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from slotwise.server.errors import RequestError
from slotwise.server.models.importer import SECOND_SEGMENT_KEY
from slotwise.server.runtime import Runtime
from slotwise.server.tasks.embed import Passage, checked, naming, read_vectors
from slotwise.server.tasks.prompts import refuse_if_hopeless, rendered_tokens
from slotwise.slots.request import Usage
from slotwise.slots.tokens import TokenCache

_TEMPLATE_KEY = "tokenizer.chat_template.rerank"
_PLACEHOLDER = re.compile(r"\{(query|document)\}")


@dataclass(frozen=True, slots=True)
class Ranking:
    scores: list[float]  # in the order of the documents
    tokens: int
    usages: Sequence[Usage] = field(default=(), repr=False, compare=False)

    @property
    def order(self) -> list[int]:
        """The documents' indices, best first."""
        return sorted(range(len(self.scores)), key=lambda index: -self.scores[index])


async def rerank(runtime: Runtime, query: Passage, documents: Sequence[Passage], owner: str = "") -> Ranking:
    prompts = await runtime.prepare(_prompts, runtime, query, documents)
    usages: list[Usage] = []
    vectors = await read_vectors(runtime, prompts, owner, usages)
    return Ranking([float(rows[0, 0]) for rows in vectors], sum(map(len, prompts)), usages)


def _prompts(runtime: Runtime, query: Passage, documents: Sequence[Passage]) -> list[TokenCache]:
    pair_with = (_templated if _TEMPLATE_KEY in runtime.model.metadata else _framed)(runtime, query)
    prompts = []
    for index, document in enumerate(documents):
        try:
            prompts.append(checked(runtime, pair_with(document)))
        except RequestError as error:
            raise naming(f"document {index}, with the query", error) from None
    return prompts


def _templated(runtime: Runtime, query: Passage) -> Callable[[Passage], TokenCache]:
    template = runtime.model.metadata[_TEMPLATE_KEY]
    tokenizer = runtime.template.tokenizer

    def pair_with(document: Passage) -> TokenCache:
        refuse_if_hopeless(runtime, len(query.text) + len(document.text))
        passages = {"query": query, "document": document}
        written = {name: tokenizer.escape(passage.text) for name, passage in passages.items()}
        images = [image for name in _PLACEHOLDER.findall(template) for image in passages[name].images]
        text = _PLACEHOLDER.sub(lambda found: written[found[1]], template)
        return rendered_tokens(runtime, text, images, add_bos=False)

    return pair_with


def _framed(runtime: Runtime, query: Passage) -> Callable[[Passage], TokenCache]:
    """The pair between the tokeniser's own markers, as in [CLS] query [SEP] document [SEP]."""
    vocabulary = runtime.vocabulary
    closing = vocabulary.eos if vocabulary.eos >= 0 else vocabulary.sep
    end = [closing] if vocabulary.adds_eos and closing >= 0 else []
    offset = int(runtime.model.metadata.get(SECOND_SEGMENT_KEY, 0))

    def tokens(passage: Passage) -> list[int]:
        if passage.images:
            raise RequestError("this model has no rerank template, so it cannot rank images")
        refuse_if_hopeless(runtime, len(passage.text))
        return vocabulary.tokenize(passage.text) + end

    first = [vocabulary.bos] * vocabulary.adds_bos + tokens(query) + [vocabulary.sep] * vocabulary.adds_sep
    return lambda document: TokenCache(first + [token + offset for token in tokens(document)])
