"""Chat at the terminal. Ctrl-C stops a reply, and Ctrl-D ends the chat."""

import contextlib
import re
import sys

from slotwise.server.conversation import Message
from slotwise.server.errors import RequestError, StartupError
from slotwise.server.flags.table import Settings
from slotwise.server.modes.terminal import ReplyPrinter, note
from slotwise.server.python_api.assistant import Assistant, user_message
from slotwise.server.tasks.generate import refuse_unless_generating

_HELP = "/clear starts again, /undo forgets the last turn, /exit or Ctrl-D leaves. End a line with \\ to add another."


def main(settings: Settings) -> int:
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401 - importing it gives input() editing and history
    history: list[Message] = []
    with Assistant(settings) as assistant, contextlib.suppress(EOFError):
        try:
            refuse_unless_generating(assistant.runtime)
        except RequestError as error:
            raise StartupError(str(error)) from None
        note(f"{assistant.runtime.name}\n{_HELP}")
        while True:
            try:
                if not _obey(_read_message(), assistant, history):
                    break
            except KeyboardInterrupt:
                print()
    return 0


def _read_message() -> str:
    first, later = ("> ", ". ") if sys.stdin.isatty() else ("", "")
    text = input(first)
    while text.endswith("\\"):
        text = f"{text[:-1]}\n{input(later)}"
    return text.strip()


def _obey(text: str, assistant: Assistant, history: list[Message]) -> bool:
    """False when the user is done."""
    if text == "/clear":
        history.clear()
    elif text == "/undo":
        del history[-2:]
    elif text in ("/exit", "/quit"):
        return False
    elif re.fullmatch(r"/\w*", text):
        note(_HELP)
    elif text:
        _answer(assistant, history, user_message(text))
    return True


def _answer(assistant: Assistant, history: list[Message], question: Message) -> None:
    """Add a turn to the history, forgetting the oldest ones if the window needs it."""
    printer, forgotten = ReplyPrinter(), 0
    while True:
        try:
            printer.show(assistant.stream([*history[forgotten:], question]))
        except KeyboardInterrupt:
            note("stopped")
        except RequestError as error:
            if error.kind == "exceed_context_size_error" and forgotten < len(history):
                forgotten += 2 * max(1, (len(history) - forgotten) // 4)  # half, so that it is seldom needed
                continue
            note(str(error))
        break
    if printer.text or printer.finished:
        history[:] = [*history[forgotten:], question, Message("assistant", printer.text, reasoning=printer.reasoning)]
        if forgotten:
            note(f"the oldest {forgotten} messages no longer fit the window, and were forgotten")
    if printer.finished and (usage := printer.finished.usage).generation_seconds:
        note(f"{usage.generated_tokens} tokens, {usage.generated_tokens / usage.generation_seconds:.1f} a second")
