"""Gathers a request's images, wherever it put them. The model sees them before the state, in order."""

import re
from dataclasses import replace
from typing import Any

from slotwise.server.api.dialects.systemone.body import Asset, SystemOneBody
from slotwise.server.decisions.questions import Question, check_image_count
from slotwise.server.errors import RequestError

Source = str | bytes  # a URL or base64 text, or the contents of a file

_REFERENCE = re.compile(r"<image:[0-9a-f]{32}>")


def separate_images(body: SystemOneBody, parts: dict[str, bytes]) -> tuple[Any, list[Question], list[Source]]:
    """The state and the questions, in which text stands for each asset, and the images."""
    sources: list[Source] = [*(body.files or ()), *(body.images or ())]
    state = _without_image_parts(body.state, sources)
    questions = [question.as_question(id) for id, question in body.questions.items()]
    assets = body.assets or {}
    if unclaimed := parts.keys() - {asset.part for asset in assets.values()}:
        raise RequestError(f"assets: no entry names the part {min(unclaimed)!r}")
    numbers: dict[Source, int] = {}  # typesafe-sdk sends an image once for each of its names
    captions = {}
    for name, asset in assets.items():
        number = numbers.setdefault(_source(name, asset, parts), len(sources) + len(numbers) + 1)
        captions[name] = f"[image {number}]"
    sources += numbers
    check_image_count(len(sources))
    if captions:
        state = _captioned(state, captions)
        questions = [
            replace(q, instructions=_captioned(q.instructions, captions), criteria=_captioned(q.criteria, captions))
            for q in questions
        ]
    return state, questions, sources


def _source(name: str, asset: Asset, parts: dict[str, bytes]) -> Source:
    if asset.part is not None:
        if asset.part not in parts:
            raise RequestError(f"assets.{name}.part: the body has no part named {asset.part!r}")
        return parts[asset.part]
    if asset.data_base64 is None:
        raise RequestError(f"assets.{name}: needs either part or data_base64")
    return f"data:image/*;base64,{asset.data_base64}"


def _captioned(value: Any, captions: dict[str, str]) -> Any:
    """An alias stands for its image only as a whole string, since it may also be an ordinary word."""
    if isinstance(value, str):
        return captions.get(value) or _REFERENCE.sub(lambda match: captions.get(match[0], match[0]), value)
    if isinstance(value, list):
        return [_captioned(item, captions) for item in value]
    if isinstance(value, dict):
        return {key: _captioned(item, captions) for key, item in value.items()}
    return value


def _without_image_parts(state: Any, sources: list[Source]) -> Any:
    """A state may be chat messages, bare or under "messages". Their images move to `sources`."""
    if isinstance(state, dict) and isinstance(state.get("messages"), list):
        return state | {"messages": _without_image_parts(state["messages"], sources)}
    if not isinstance(state, list):
        return state
    return [
        message | {"content": [part for part in message["content"] if not _take_image(part, sources)]}
        if isinstance(message, dict) and isinstance(message.get("content"), list)
        else message
        for message in state
    ]


def _take_image(part: Any, sources: list[Source]) -> bool:
    kind = part.get("type") if isinstance(part, dict) else None
    if kind in ("input_audio", "video_url") and kind in part:
        raise RequestError(f"state: {kind} parts are not supported")
    if kind != "image_url" or kind not in part:
        return False
    url = part[kind].get("url") if isinstance(part[kind], dict) else part[kind]
    if not isinstance(url, str):
        raise RequestError("state: an image_url part needs a url")
    sources.append(url)
    return True
