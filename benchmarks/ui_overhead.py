"""What an open page costs: generation speed with and without it, and its own speed in a long conversation.

    python -m benchmarks.ui_overhead MODEL.gguf [--threads N] [--rounds N]

A grammar makes the model write the same Markdown every time. The browser runs on the server's machine.
"""

import argparse
import asyncio
import json
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from playwright.sync_api import expect

from benchmarks.contestant import SLOTWISE, Contestant
from tests.ui.visitor import Visitor, chromium, forcing

SECTION = """## Primes

Trial division is **enough** for one `n`:

- it needs *no* memory
- it stops at the root

```python
def is_prime(n: int) -> bool:
    # a larger factor pairs with a smaller one
    return n > 1 and all(n % d for d in range(2, isqrt(n) + 1))
```

| Method | Cost |
|---|--:|
| Trial | `O(n^0.5)` |
| Sieve | `O(n log log n)` |

"""
FIELDS = forcing(SECTION * 2) | {"max_tokens": 120, "temperature": 0}


def plain_speed(server: Contestant) -> float:
    with ThreadPoolExecutor(1) as thread:  # Playwright has this thread's event loop
        answer = thread.submit(asyncio.run, server.chat([{"role": "user", "content": "Go"}], **FIELDS)).result()
    return float(answer.timings["predicted_per_second"])


def page_speed(user: Visitor, seconds: float) -> float:
    user.page.get_by_role("link", name="New chat").click()
    user.send("Go")
    time.sleep(seconds)  # waiting through Playwright would make the page do work that no reader causes
    expect(user.button("Regenerate")).to_be_visible(timeout=120_000)
    (chat, *_) = json.loads(user.download("Export all"))["conversations"]
    return float(next(message["stats"]["speed"] for message in chat["messages"] if "stats" in message))


def long_conversation(user: Visitor) -> None:
    user.open_chat(*(SECTION if n % 2 else f"Question {n}" for n in range(500)))
    expect(user.replies.last.locator("table")).to_be_visible()
    user.page.get_by_role("link", name="New chat").click()
    time.sleep(0.5)
    times = user.page.evaluate("""async () => {
      const painted = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
      let started = performance.now();
      location.hash = "#/chat/imported";
      while (document.querySelectorAll(".message table").length < 20) await painted();
      await painted();
      const opening = performance.now() - started, keys = [];
      for (const letter of "typing into a long conversation") {
        started = performance.now();
        document.execCommand("insertText", false, letter);
        await painted();
        keys.push(performance.now() - started);
      }
      return [opening, Math.max(...keys)];
    }""")
    print("500 messages: open in {:.0f} ms, slowest key to screen {:.0f} ms".format(*times))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--threads", default="1")
    parser.add_argument("--rounds", type=int, default=8)
    arguments = parser.parse_args()
    command = [SLOTWISE, "-m", arguments.model, "-t", arguments.threads]
    command += ["--spec-type", "none"]  # drafts would learn the text, and speed up the later rounds
    with Contestant(command) as server, chromium() as browser:
        user = Visitor(browser, server.url)
        long_conversation(user)
        user.change_requests(**FIELDS)
        speeds = []
        for _ in range(arguments.rounds):
            time.sleep(0.2)
            plain = plain_speed(server)
            speeds.append((plain, page_speed(user, 1.1 * FIELDS["max_tokens"] / plain + 0.2)))
            print("plain client {:.1f} tokens/s, page {:.1f} tokens/s".format(*speeds[-1]))
        slowdowns = [1 - page / plain for plain, page in speeds]
        print(f"slowdown: median {statistics.median(slowdowns):.1%}, from {min(slowdowns):.1%} to {max(slowdowns):.1%}")


if __name__ == "__main__":
    main()
