"""Every flag: the sections, in the order of the help."""

from dataclasses import dataclass

from slotwise.server.flags.sections.decisions import DecisionFlags
from slotwise.server.flags.sections.engine import EngineFlags
from slotwise.server.flags.sections.inputs import InputFlags
from slotwise.server.flags.sections.model import ModelFlags
from slotwise.server.flags.sections.replies import ReplyFlags
from slotwise.server.flags.sections.sampling import SamplingFlags
from slotwise.server.flags.sections.server import ServerFlags
from slotwise.server.flags.sections.slots import SlotFlags


@dataclass(frozen=True)
class Settings(ModelFlags, SlotFlags, EngineFlags, ReplyFlags, SamplingFlags, InputFlags, DecisionFlags, ServerFlags):
    """The value of every flag."""


SECTIONS = Settings.__bases__
