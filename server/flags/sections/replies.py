"""How prompts are made and replies end."""

from dataclasses import dataclass

from slotwise.server.flags.spec import escaped, integer, option, switch


# fmt: off
@dataclass(frozen=True)
class ReplyFlags:
    """Replies"""

    n_predict: int = option("-n --predict --n-predict N", integer(-1), -1,
        "tokens to generate when a request does not say; -1 is no limit", "N_PREDICT")
    stop: tuple[str, ...] = option("-r --reverse-prompt TEXT", escaped, (),
        "a stop string for requests that have none", adds=True)
    special: bool = switch("-sp --special", False, "show control tokens in replies")
    prefill_assistant: bool = switch("--prefill-assistant | --no-prefill-assistant", True,
        "continue a last message from the assistant", "PREFILL_ASSISTANT")
