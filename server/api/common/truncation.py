"""The ways in which clients of embeddings and reranking ask for long inputs to be cut."""

from typing import Literal

from pydantic import AliasChoices, Field

from slotwise.server.api.http.routing import Body
from slotwise.server.errors import RequestError
from slotwise.server.tasks.embed import Truncation


class Truncating(Body):
    truncate: bool | Literal["NONE", "START", "END"] | None = Field(None, description="Cut an input that is too long")
    truncation: bool | None = Field(None, description="As `truncate`")
    truncate_prompt_tokens: int | None = Field(None, ge=-1, description="Cut to this many tokens; -1 is all that fit")
    truncation_direction: Literal["left", "right", "Left", "Right"] = Field(
        "right", validation_alias=AliasChoices("truncation_direction", "truncation_side"), description="The end to cut"
    )

    def cutting(self, by_default: bool = False) -> Truncation | None:
        keep_end = self.truncate == "START" or self.truncation_direction.lower() == "left"
        if (most := self.truncate_prompt_tokens) == 0:
            raise RequestError("truncate_prompt_tokens must be -1, or 1 or more")
        if most:
            return Truncation(most if most > 0 else None, keep_end)
        asked = next((value for value in (self.truncate, self.truncation) if value is not None), by_default)
        return None if asked in (False, "NONE") else Truncation(None, keep_end)
