"""Every flag: the sections, in the order of the help."""

from dataclasses import dataclass

from slotwise.server.flags.sections.access import AccessFlags
from slotwise.server.flags.sections.cache import CacheFlags
from slotwise.server.flags.sections.decisions import DecisionFlags
from slotwise.server.flags.sections.devices import DeviceFlags
from slotwise.server.flags.sections.engine import EngineFlags
from slotwise.server.flags.sections.inputs import InputFlags
from slotwise.server.flags.sections.model import ModelFlags
from slotwise.server.flags.sections.replies import ReplyFlags
from slotwise.server.flags.sections.rope import RopeFlags
from slotwise.server.flags.sections.sampling import SamplingFlags
from slotwise.server.flags.sections.server import ServerFlags
from slotwise.server.flags.sections.slots import SlotFlags
from slotwise.server.flags.sections.speculation import SpeculationFlags
from slotwise.server.flags.sections.ui import UiFlags


@dataclass(frozen=True)
class Settings(
    ModelFlags,
    SlotFlags,
    CacheFlags,
    SpeculationFlags,
    EngineFlags,
    DeviceFlags,
    RopeFlags,
    ReplyFlags,
    SamplingFlags,
    InputFlags,
    DecisionFlags,
    ServerFlags,
    UiFlags,
    AccessFlags,
):
    """The value of every flag."""

    warnings: tuple[str, ...] = ()  # about the flags that were given but have no effect
    head_by_default: bool = True  # --fit turns it off, since a model's MTP head takes memory that no flag asked for


SECTIONS = Settings.__bases__
