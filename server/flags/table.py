"""Every flag: the sections, in the order of the help."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from slotwise.server.flags.sections.access import AccessFlags
from slotwise.server.flags.sections.cache import CacheFlags
from slotwise.server.flags.sections.decisions import DecisionFlags
from slotwise.server.flags.sections.devices import DeviceFlags
from slotwise.server.flags.sections.engine import EngineFlags
from slotwise.server.flags.sections.inputs import InputFlags
from slotwise.server.flags.sections.model import ModelFlags
from slotwise.server.flags.sections.replies import ReplyFlags
from slotwise.server.flags.sections.rope import RopeFlags
from slotwise.server.flags.sections.router import RouterFlags
from slotwise.server.flags.sections.sampling import SamplingFlags
from slotwise.server.flags.sections.server import ServerFlags
from slotwise.server.flags.sections.slots import SlotFlags
from slotwise.server.flags.sections.speculation import SpeculationFlags
from slotwise.server.flags.sections.ui import UiFlags


@dataclass(frozen=True)
class Settings(
    ModelFlags,
    RouterFlags,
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
    _: KW_ONLY
    arguments: tuple[str, ...] = field(default=(), repr=False, compare=False)  # as typed, for a router to pass on
    file_values: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)  # of --config, likewise
    is_router: bool = False
    behind_router: bool = False  # this is the process of one of a router's models
    temporary_cache: bool = False  # `cache_dir` is a router's own folder, which goes when it exits


SECTIONS = Settings.__bases__
