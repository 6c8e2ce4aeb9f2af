"""Answer one prompt and exit. Only the answer goes to stdout."""

import sys
from dataclasses import dataclass
from pathlib import Path

from slotwise.server.errors import RequestError, StartupError
from slotwise.server.flags.spec import option, switch
from slotwise.server.flags.table import Settings
from slotwise.server.modes.terminal import ReplyPrinter
from slotwise.server.python_api.assistant import Assistant


@dataclass(frozen=True)
class Flags(Settings):
    """The run mode"""

    prompt: str = option("-p --prompt TEXT", str, "", "what to answer (default: standard input)")
    prompt_file: str = option("-f --file FILE", str, "", "a file to answer, after any -p; - is standard input")
    raw: bool = switch("--raw -no-cnv --no-conversation", False, "continue the text, without the chat template")


def main(settings: Flags) -> int:
    prompt = _read_prompt(settings)
    with Assistant(settings) as assistant:
        try:
            ReplyPrinter().show(assistant.stream(prompt, raw=settings.raw))
        except RequestError as error:
            raise StartupError(str(error)) from None
    return 0


def _read_prompt(settings: Flags) -> str:
    data = b""
    if settings.prompt_file == "-" or not (settings.prompt or settings.prompt_file or sys.stdin.isatty()):
        data = sys.stdin.buffer.read()
    elif settings.prompt_file:
        try:
            data = Path(settings.prompt_file).read_bytes()
        except OSError as error:
            raise StartupError(f"cannot read {settings.prompt_file}: {error.strerror}") from None
    texts = [text for text in (settings.prompt, data.decode(errors="replace").removesuffix("\n")) if text]
    if not texts:
        raise StartupError("there is no prompt: pass -p TEXT or -f FILE, or pipe one in")
    return "\n\n".join(texts)
