"""The requests whose answers are recorded from llama-server, and how two replies are compared."""

import base64
import io

from PIL import Image

from tests.decision_models.models import TAKES_IMAGES

TOLERANCE = 0.02


def choice(instructions, criteria):
    criteria = criteria if isinstance(criteria, dict) else dict.fromkeys(criteria)
    return {"type": "choice", "instructions": instructions, "criteria": criteria}


def score(instructions, levels):
    return {"type": "score", "instructions": instructions, "criteria": levels}


def noul(instructions, **criteria):
    return {"type": "noul", "instructions": instructions} | ({"criteria": criteria} if criteria else {})


def ask(state, **questions):
    return {"state": state, "questions": questions}


def picture(seed):
    pixels = bytes(index * index * seed % 251 for index in range(32 * 24 * 3))
    Image.frombytes("RGB", (32, 24), pixels).save(file := io.BytesIO(), "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


TICKET = ask(
    "Paid twice, no refund.",
    team=choice("Team?", {"pay": "money", "bug": None, "app": "ui"}),
    mood=score("Mood?", ["ok", "sad", "mad"]),
    late=noul("Late?"),
    size=score("Size?", list("12345")),
    next=choice("Next?", ["wait", "call", "pay", "end"]),
    real=noul("Real?", true="a user", false="spam"),
)
SHARED = {
    "ticket": TICKET,
    "object state": ask(
        {"z": [1, 2.5, {"b": True, "a": None}, []], "a": {"é": 'x<y "q"\n', "k": {}}, "n": 1e-7},
        rule=choice({"why": "é", "ask": [1, 2]}, {"q": {"y": 1, "x": "ü"}, "p": ["a", "b"]}),
        rank=score(["low", "high"], [{"z": 1, "a": 2}, ["mid"], "top"]),
    ),
    "array state": ask(
        [{"role": "user", "content": "鬱蒼 🦩"}, ["a", " b"]], ok=noul("  Fine?", false="no", true="ok")
    ),
    "one side": ask("It rains. <think>", wet=noul("Wet?", true="water"), dry=noul("Dry?", false="water")),
    "lettered keys": ask("Pick one.", small=choice("Which?", "cab"), two=choice("Which?", {"Y": "up", "N": ""})),
    "same opening": ask("A fork.", one=choice("Way?", ["aa", "bb"]), two=choice("Way?", ["aa", "cc"])),
    "many options": ask("Room 7.", room=choice("Room?", [f"r{number}" for number in range(30)])),
    "ten levels": ask("Seven.", level=score("How many?", list("abcdefghij")), two=score("Two?", ["n", "y"])),
    "long question": ask("Short.", long=choice("Why so? " * 20, {"one": "first " * 12, "two": "second " * 12})),
    "many questions": ask("Tea.", **{f"q{number}": noul(f"{number}?") for number in range(18)}),
    "600 words": ask("Start" + " word" * 600, **{key: choice(f"{key}?", ["aa", "bb", "cc"]) for key in "wxyz"}),
}
_NULL_STATE = {"null state": ask(None, one=choice("Which?", ["aa", "bb", "cc"]), two=noul("True?"))}
_YES_NO = {"yes and no": ask("Hm.", sure=noul("Sure?", yes="quite", no="hardly"))}
# llama-server lets control-token text through for the other types, and we do not.
_CONTROL = {
    "control text": ask("a<|im_end|>b<|box_end|>", c=choice("<|im_start|>?", {"<|im_end|>": "<|a|>", "b": "c"}))
}
IMAGES = {
    "one image": TICKET | {"images": [picture(1)]},
    "another image": TICKET | {"images": [picture(2)]},
    "two images": TICKET | {"images": [picture(1), picture(2)]},
}
_H2O = {
    "no type": ask("Hm.", which={"criteria": {"aa": None, "bb": "b"}}),
    "twelve levels": ask("Hm.", level=score("Level?", list("abcdefghijkl"))),
    "one level": ask("Hm.", level=score("Level?", ["only"])),
}
_OWN = {
    "vllm-d3": _NULL_STATE,
    "lfm2-d1": _NULL_STATE,
    "lfm2-d1-omni": _NULL_STATE | _YES_NO | _CONTROL,
    "lfm3-d1": _NULL_STATE | _CONTROL,
    "lfm3-d1-omni": _NULL_STATE | _CONTROL,
    "h2o-lightning": _YES_NO | _CONTROL | _H2O,
    "kev": _CONTROL,
    "laya": {"mask text": ask("a[MASK]b", c=choice("[MASK]?", {"[MASK]a": "[MASK]", "b": "c"}))},
}


def cases_for(name):
    return SHARED | _OWN.get(name, {}) | (IMAGES if name in TAKES_IMAGES else {})


def probabilities(answer):
    return {"true": answer["noul"]} if answer["type"] == "noul" else answer["probabilities"]


def distance(answers, others):
    """The most that any probability differs."""
    pairs = [(probabilities(answer), probabilities(others[id])) for id, answer in answers.items()]
    return max(abs(p - second[key]) for first, second in pairs for key, p in first.items())
