"""The ways in which one type of decision model differs from the next."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from slotwise.server.decisions.formatting import Formatter
from slotwise.server.decisions.labels import Labels
from slotwise.server.decisions.questions import MAX_LEVELS


def usual_bucket(options: int) -> str:
    return "2" if options <= 2 else "3_5" if options <= 5 else "6_10" if options <= 10 else "11"


@dataclass(frozen=True, slots=True)
class Traits:
    # What a request may hold.
    max_levels: int = MAX_LEVELS
    null_state: bool = False
    images: bool = False
    assumes_choice: bool = False  # when a question names no type
    yes_no: bool = False  # noul criteria may be called "yes" and "no"
    default_instructions: bool = False  # the template has words for a question that has none

    # What the template is given.
    formatter: type[Formatter] = Formatter
    labels: type[Labels] = Labels
    noul_order: Literal["false first", "true first", "as given"] = "false first"
    sorts_choices: bool = False
    sees_all_questions: bool = False
    both_orders: bool = False  # a choice is asked again backwards, which cancels a liking for the first label

    # How scores become an answer.
    bucket: Callable[[int], str] = usual_bucket  # names the temperature for a number of options
    noul_ratings: int = 0  # a noul is the mean of this many ratings, from certainly false to certainly true
    confidence: Callable[[Sequence[float]], float] | None = None  # if not the API's own formulas
    median_score: bool = False
    text_legend: bool = False  # a level that is not a string comes back as JSON text

    generates: bool = False  # it can also chat
