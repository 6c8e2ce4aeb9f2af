"""The tokens whose logits stand for a question's options."""

from dataclasses import dataclass
from itertools import chain, product
from string import ascii_letters, ascii_lowercase, ascii_uppercase

from slotwise.server.decisions.items import Item
from slotwise.server.decisions.questions import bad_question
from slotwise.server.errors import StartupError
from slotwise.slots.llama.models.model import Model
from slotwise.slots.llama.step.marks import decision_labels

MAX_OPTIONS = 255
_PAIRS = ["".join(pair) for pair in product(ascii_uppercase, repeat=2)]
_CODES = [*ascii_uppercase, *_PAIRS]
_SPARE_CODES = [
    *ascii_uppercase,
    *(f"{number:02}" for number in range(100)),
    *ascii_lowercase,
    *(f"#{number}" for number in range(200)),
    *_PAIRS,
]
_SIDES = {"true": ("yes", "Yes", "YES"), "false": ("no", "No", "NO")}


@dataclass(frozen=True, slots=True)
class Label:
    text: str
    tokens: tuple[int, ...]  # its spellings, of which the likeliest counts


class Labels:
    """No labels, for a model that is read in another way. Subclasses fill the list."""

    def __init__(self, model: Model) -> None:
        self._vocabulary = model.vocabulary
        self.all = self._read(model)
        self.max_options = len(self.all) or MAX_OPTIONS

    def of(self, item: Item) -> list[Label]:
        return self.all[: len(item.options)]

    def _read(self, model: Model) -> list[Label]:
        return []

    def _single_tokens(self, *texts: str) -> tuple[int, ...]:
        return tuple(tokens[0] for tokens in map(self._vocabulary.tokenize, texts) if len(tokens) == 1)

    def _required(self, texts: list[str]) -> list[Label]:
        labels = [Label(text, self._single_tokens(text)) for text in texts]
        for index, label in enumerate(labels):
            if not label.tokens or any(label.tokens == other.tokens for other in labels[:index]):
                raise StartupError(f'the decision label "{label.text}" is not a token of its own in this model')
        return labels


class LetterLabels(Labels):
    def _read(self, model: Model) -> list[Label]:
        return self._required([*ascii_uppercase, *ascii_lowercase])


class Codes(Labels):
    """A to Z and then AA to ZZ, as far as they are single tokens."""

    def _read(self, model: Model) -> list[Label]:
        longer = [Label(code, tokens) for code in _PAIRS if (tokens := self._single_tokens(code))]
        return [*self._required(list(ascii_uppercase)), *longer][:MAX_OPTIONS]


class Listed(Labels):
    def _read(self, model: Model) -> list[Label]:
        if not (texts := decision_labels(model)):
            raise StartupError(f"the decision model lacks {model.architecture}.decision.labels")
        return self._required(texts)


class WordLabels(Labels):
    """Yes and no for a noul, digits for a score, and for a choice its own keys if they are letters."""

    def of(self, item: Item) -> list[Label]:
        if item.kind == "choice":
            labels = self._choices(item)
        else:
            labels = [Label(key, self._single_tokens(*_SIDES.get(key, (key,)))) for key in item.options]
        if not all(label.tokens for label in labels):
            raise bad_question(item.id, "criteria", f"this model has no labels for these {len(labels)} options")
        return labels

    def _codes(self, count: int) -> list[str]:
        return _CODES[:count] if count <= len(ascii_uppercase) else [f"{number:02}" for number in range(count)]

    def _choices(self, item: Item) -> list[Label]:
        lettered = all(len(key) == 1 and key in ascii_letters for key in item.options)
        spares = iter(_SPARE_CODES)
        labels: list[Label] = []
        taken: set[tuple[int, ...]] = {()}
        for wanted in list(item.options) if lettered else self._codes(len(item.options)):
            code = next((code for code in chain([wanted], spares) if self._single_tokens(code) not in taken), None)
            if code is None:
                labels.append(Label(wanted, ()))
            else:
                taken.add(self._single_tokens(code))
                labels.append(Label(code, self._single_tokens(code, f" {code}")))
        return labels


class LetteredWords(WordLabels):
    def _codes(self, count: int) -> list[str]:
        return _CODES[:count]
