"""Someone using the page in Chromium."""

import contextlib
import json
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

from playwright.sync_api import expect, sync_playwright

FINDER = Path(__file__).parents[2] / "scripts" / "browser.py"
COMPLETIONS = re.compile(r"chat/completions(\?|$)")
PHONE = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True}


@contextlib.contextmanager
def chromium():
    path = subprocess.run([sys.executable, FINDER], stdout=subprocess.PIPE, text=True, check=True).stdout.strip()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=["--disable-gpu"])
        yield browser
        browser.close()


class Visitor:
    def __init__(self, browser, url, tolerating=(), **options):
        """Chromium logs every failed request as an error: `tolerating` holds parts of those that are expected."""
        self.url, self.faults = url, []
        self.context = browser.new_context(permissions=["clipboard-read", "clipboard-write"], **options)
        self.context.on("weberror", lambda error: self.faults.append(str(error.error)))
        self.context.on("console", lambda message: self._logged(message, tolerating))
        self.context.on("request", self._asked)
        self.page = self.new_tab()

    def _logged(self, message, tolerating):
        if message.type == "error" and not any(part in message.text for part in tolerating):
            self.faults.append(f"{message.text} ({message.location['url']})")

    def _asked(self, request):
        if request.url.startswith("http") and urlsplit(request.url).netloc != urlsplit(self.url).netloc:
            self.faults.append(f"asked for {request.url}")

    def new_tab(self, url=None):
        self.page = self.context.new_page()
        self.page.goto(url or self.url)
        expect(self.page.locator(".pill")).not_to_have_attribute("data-state", "connecting")
        return self.page

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def box(self, label):
        return self.page.get_by_label(label, exact=True)

    @property
    def replies(self):
        return self.page.locator(".message.assistant")

    @property
    def heading(self):
        return self.page.locator(".chat-bar h2")

    @property
    def toast(self):
        return self.page.locator(".toast").last

    @property
    def clipboard(self):
        return self.page.evaluate("navigator.clipboard.readText()")

    def send(self, text):
        self.box("Message").fill(text)
        self.button("Send").click()

    def ask(self, text):
        """The whole reply, and the request that it answers."""
        return self.reply_to(lambda: self.send(text))

    def reply_to(self, action):
        with self.page.expect_request(COMPLETIONS) as sent:
            action()
        expect(self.button("Send")).to_be_visible()
        return self.replies.last, sent.value.post_data_json

    def choose_file(self, button, name, content, kind="text/plain"):
        with self.page.expect_file_chooser() as chooser:
            self.button(button).click()
        chooser.value.set_files({"name": name, "mimeType": kind, "buffer": content})

    def download(self, button):
        with self.page.expect_download() as download:
            self.button(button).click()
        return Path(download.value.path()).read_bytes()

    def exported(self):
        return json.loads(self.download("Export all"))["conversations"]

    def double_click(self, name):
        """As a hand does it: the page has time to change between the clicks."""
        box = self.button(name).bounding_box()
        self.page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        for count in (1, 2):
            self.page.mouse.down(click_count=count)
            self.page.mouse.up(click_count=count)
            self.page.wait_for_timeout(200)

    def open_chat(self, *texts, **fields):
        """Imports and opens a conversation of alternating turns."""
        self.choose_file("Import", "chats.json", archive(*texts, **fields))
        self.page.get_by_role("link", name="Imported").click()
        expect(self.heading).to_have_text("Imported")

    def force(self, text):
        """Has the real model write exactly this."""
        self.change_requests(**forcing(text))

    def change_requests(self, **fields):
        def change(route):
            route.continue_(post_data=json.dumps(route.request.post_data_json | fields))

        self.page.route(COMPLETIONS, change)


def forcing(text):
    """Each character has a banned alternative. Without one, the server would write it all in one step."""
    characters = " ".join(f'({json.dumps(character, ensure_ascii=False)} | "\\x7f")' for character in text)
    return {"grammar": f"root ::= {characters}", "logit_bias": [["\x7f", False]], "max_tokens": -1}


def endless(text):
    """Begins with `text`, and goes on until it is stopped."""
    fields = forcing(text)
    return fields | {"grammar": fields["grammar"] + " [a-z ]+ [\\x7f]"}


def said(request):
    return [message["content"] for message in request["messages"]]


def archive(*texts, **fields):
    messages = [
        {"id": f"m{n}", "parent": f"m{n - 1}" if n else None, "created": n, "finish": "stop"}
        | {"role": ("user", "assistant")[n % 2], "content": text}
        for n, text in enumerate(texts)
    ]
    messages[-1] |= fields
    chat = {"id": "imported", "title": "Imported", "updated": 0, "messages": messages}
    return json.dumps({"format": "slotwise-conversations", "version": 1, "conversations": [chat]}).encode()
