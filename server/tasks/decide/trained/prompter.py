"""Renders a decision model's own template, and tokenises the result."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from jinja2 import TemplateSyntaxError

from slotwise.server.conversation import IMAGE_MARK
from slotwise.server.decisions.items import Item
from slotwise.server.decisions.questions import Query
from slotwise.server.decisions.traits import Traits
from slotwise.server.errors import RequestError, StartupError
from slotwise.server.runtime import Runtime
from slotwise.server.tasks.prompts import image_tokens, refuse_if_hopeless, rendered_tokens
from slotwise.server.templates.jinja import compile_template
from slotwise.slots.tokens import TokenCache

_TEMPLATE = "tokenizer.chat_template.systemone"
# Some templates cut the prompt into pieces and tag them. These are lone surrogates, which no client can send.
_SEPARATOR = "\udc10"
_TAGS = {"state": "\udc11", "question": "\udc12", "option": "\udc13"}


@dataclass(frozen=True, slots=True)
class Sheet:
    """What all the prompts of a query share."""

    variables: dict[str, Any]
    images: list[TokenCache]


@dataclass(frozen=True, slots=True)
class Piece:
    tag: str  # "state", "question", "option" or nothing
    tokens: list[int]


def bad_layout() -> RequestError:
    return RequestError("the model's systemone template did not lay out the prompt that its type needs")


class Prompter:
    def __init__(self, runtime: Runtime, traits: Traits) -> None:
        self.runtime = runtime
        self.traits = traits
        self.labels = traits.labels(runtime.model)
        self._formatter = traits.formatter(runtime)
        self._escape = runtime.template.tokenizer.escape
        if _TEMPLATE not in runtime.model.metadata:
            raise StartupError(f"the decision model lacks {_TEMPLATE}")
        try:
            self._template = compile_template(runtime.model.metadata[_TEMPLATE])
        except TemplateSyntaxError as error:
            raise StartupError(f"the systemone template has an error on line {error.lineno}: {error.message}") from None

    def sheet(self, query: Query, items: Sequence[Item]) -> Sheet:
        if isinstance(query.state, str):
            refuse_if_hopeless(self.runtime, len(query.state))
        variables = {
            "state": self._escape(self._formatter.state(query.state)),
            "images": [IMAGE_MARK] * len(query.images),
            "audio": False,
            "sep": _SEPARATOR,
        }
        variables |= {f"mark_{name}": tag for name, tag in _TAGS.items()}
        if self.traits.sees_all_questions:
            variables["questions"] = [self._variables(item) for item in items]
        return Sheet(variables, [image_tokens(self.runtime, image) for image in query.images])

    def render(self, sheet: Sheet, item: Item, **overrides: Any) -> str:
        own = self._variables(item)
        variables = {"questions": [own]} | sheet.variables | own | overrides
        try:
            return self._template.render(variables)
        except Exception as error:  # a template can raise anything
            raise RequestError(f"the model's systemone template refused questions.{item.id}: {error}") from None

    def tokenize(self, text: str) -> TokenCache:
        return rendered_tokens(self.runtime, text, add_bos=False)

    def prompt(self, sheet: Sheet, item: Item) -> TokenCache:
        first, *rest = self.render(sheet, item).split(IMAGE_MARK)
        if len(rest) != len(sheet.images):
            raise RequestError(f"the model's systemone template placed {len(rest)} of the {len(sheet.images)} images")
        prompt = self.tokenize(first)
        if sheet.images and self.runtime.vocabulary.adds_bos:  # as in llama-server, which adds one only with images
            prompt.tokens.insert(0, self.runtime.vocabulary.bos)
        for image, after in zip(sheet.images, rest, strict=True):
            prompt.extend(image)
            prompt.extend(self.tokenize(after))
        return prompt

    def pieces(self, sheet: Sheet, item: Item) -> list[Piece]:
        """For a model that was trained on pieces tokenised one by one."""
        text = self.render(sheet, item)
        refuse_if_hopeless(self.runtime, len(text))
        pieces = []
        for part in text.split(_SEPARATOR):
            name = next((name for name, tag in _TAGS.items() if part.startswith(tag)), "")
            pieces.append(Piece(name, self.tokenize(part[1:] if name else part).tokens.tolist()))
        return pieces

    def _variables(self, item: Item) -> dict[str, Any]:
        formatter = self._formatter
        options = [
            {"key": formatter.value(key), "description": formatter.description(item, key)} for key in item.options
        ]
        for option, label in zip(options, self.labels.of(item), strict=False):
            option["label"] = label.text
        texts = {"id": formatter.value(item.id), "instructions": formatter.instructions(item), "options": options}
        return {"type": item.kind, **self._escape(texts)}
