"""Files that clients attach to a message. Text is shown to the model, and for any other file it gets a note."""

import base64

_TEXT_TYPES = ("json", "xml", "yaml", "javascript")


def unreadable(what: str) -> str:
    """An agent cannot take a tool's result out of its history, so a refusal would end its session."""
    return f"[Not shown, because you cannot read it: {what}]"


def document_text(name: str, media_type: str = "", encoded: str = "") -> str:
    """`encoded` is base64, and is empty for a file that is only named by a URL or an id."""
    media_type = media_type.partition(";")[0]
    if encoded and (media_type.startswith("text/") or media_type.endswith(_TEXT_TYPES)):
        try:
            text = base64.b64decode(encoded).decode(errors="replace")
        except ValueError:
            return unreadable(f"the damaged file {name}".strip())
        return f"{name}\n{text}" if name else text
    return unreadable(" ".join(filter(None, ["the", media_type, "file", name])))


def file_text(name: str, data_url: str) -> str:
    if not data_url.startswith("data:"):
        return document_text(name)
    head, _, encoded = data_url.partition(",")
    return document_text(name, head.removeprefix("data:"), encoded)
