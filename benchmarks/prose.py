"""Seeded filler text, so that every round is new to both servers and the same for both."""

from random import Random

_PEOPLE = "baker pilot nurse farmer sailor teacher painter miner tailor judge courier gardener".split()  # noqa: SIM905
_THINGS = "lantern ledger bridge engine letter garden harbor kettle ladder mirror wagon window".split()  # noqa: SIM905
_QUALITIES = "old quiet broken bright narrow heavy wooden distant famous empty golden frozen".split()  # noqa: SIM905
_VERBS = "checks repairs describes finds sells paints guards moves measures opens cleans borrows".split()  # noqa: SIM905
_TIMES = ("before dawn", "each winter", "after lunch", "on market days", "at night", "in the rain")
_TOKENS_PER_SENTENCE = 9.2  # with SmolLM2's tokeniser


def sentence(rng: Random) -> str:
    pick = rng.choice
    return f"The {pick(_PEOPLE)} {pick(_VERBS)} the {pick(_QUALITIES)} {pick(_THINGS)} {pick(_TIMES)}."


def document(rng: Random, tokens: int) -> str:
    """About `tokens` tokens that share no prefix with any other document."""
    sentences = [sentence(rng) for _ in range(round(tokens / _TOKENS_PER_SENTENCE))]
    return f"{rng.getrandbits(24):06x}. {' '.join(sentences)}"


def question(rng: Random) -> str:
    return f"{rng.choice(_PEOPLE).title()}s ask: who {rng.choice(_VERBS)} the {rng.choice(_THINGS)}, and why?"


def story_request(rng: Random) -> str:
    """A number comes first, or a long race would soon find every title in a cache."""
    subject = f"{rng.choice(_QUALITIES).title()} {rng.choice(_THINGS)}"
    return f"{rng.randrange(10**4):04}. {subject}: write a long story with this title, about a {rng.choice(_PEOPLE)}."


def module(rng: Random) -> str:
    """Three short Python functions that no model has seen."""
    things, people, verbs = (rng.sample(words, 3) for words in (_THINGS, _PEOPLE, _VERBS))
    limits = [rng.randrange(10, 99) for _ in range(3)]
    return (
        f"def {verbs[0]}_{things[0]}(records, limit={limits[0]}):\n"
        f"    totals = {{}}\n"
        f"    for record in records:\n"
        f"        if record.{people[0]} is None or record.weight > limit:\n"
        f"            continue\n"
        f"        totals[record.{people[0]}] = totals.get(record.{people[0]}, 0) + record.weight\n"
        f"    return sorted(totals.items())\n\n\n"
        f"def {verbs[1]}_{things[1]}(path, {people[1]}):\n"
        f"    with open(path) as handle:\n"
        f"        lines = [line.strip() for line in handle if {people[1]} in line]\n"
        f"    return lines[:{limits[1]}]\n\n\n"
        f"def {verbs[2]}_{things[2]}(queue):\n"
        f"    while len(queue) > {limits[2]}:\n"
        f"        {people[2]} = queue.pop()\n"
        f'        print("dropping", {people[2]}.name, "from the {things[2]} list")\n'
        f"    return queue\n"
    )
