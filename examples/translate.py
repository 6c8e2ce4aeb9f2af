"""A custom mode that translates each line of standard input: python translate.py -m MODEL --to French"""

import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from slotwise.server.library import Assistant, Message, Settings, option, run_mode


@dataclass(frozen=True)
class Flags(Settings):
    """Translating"""

    language: str = option("--to LANGUAGE", str, "French", "the language to write")


def main(settings: Flags) -> int:
    task = Message("system", f"Translate the user's text into {settings.language}. Write only the translation.")
    with Assistant(settings) as assistant, ThreadPoolExecutor(4) as threads:
        # The lines run in one batch, and the system message is computed once.
        for reply in threads.map(lambda line: assistant.reply([task, Message("user", line.strip())]), sys.stdin):
            print(" ".join(reply.text.split()))
    return 0


if __name__ == "__main__":
    sys.exit(run_mode(main, Flags))
