import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slotwise.server.markdown import bounded
from slotwise.server.markdown.highlight import highlight
from slotwise.server.markdown.tree import render


def nodes(text):
    return render(text)["done"]


def elements(tree):
    for node in tree:
        if not isinstance(node, str):
            yield node
            yield from elements(node[2:])


def text_of(tree):
    return "".join(node if isinstance(node, str) else text_of(node[2:]) for node in tree)


def test_html_stays_text():
    source = '<img src=x onerror="alert(1)">'
    assert nodes(source) == [["p", {}, source]]


@pytest.mark.parametrize(
    "address", ["javascript:alert(1)", "JaVaScRiPt:x", "data:image/png;base64,AA", "//a.test", "/slots"]
)
def test_only_web_and_mail_addresses_become_links(address):
    assert {node[0] for node in elements(nodes(f"[a]({address}) ![b]({address})"))} <= {"p", "span"}


def test_an_image_becomes_a_link():
    assert nodes("![cat](https://a.test/c.png)") == [["p", {}, ["a", {"href": "https://a.test/c.png"}, "[image: cat]"]]]


def test_a_bare_address_is_linked_without_its_full_stop():
    assert nodes("See https://a.test/x.") == [
        ["p", {}, "See ", ["a", {"href": "https://a.test/x"}, "https://a.test/x"], "."]
    ]


def test_tables_and_task_lists():
    assert ["td", {"class": "right"}, "1"] in elements(nodes("| n |\n|--:|\n| 1 |"))
    assert nodes("- [x] a\n- [ ] b") == [["ul", {}, ["li", {}, "☑ a"], ["li", {}, "☐ b"]]]


@pytest.mark.parametrize("source", ["*" * 3000 + "a" + "*" * 3000, ">" * 3000 + "a", "[" * 3000, "- " * 3000])
def test_any_nesting_can_be_sent(smol, source):
    assert smol.post("/ui/markdown", texts=[source])[0]["done"]


def test_a_tree_far_larger_than_its_text_is_sent_as_plain_text():
    source = f"[a]: https://a.test/{'é' * 50_000}\n\n" + "[a] " * 12_000
    plain = [["p", {"class": "plain"}, source]]
    vast, ordinary = map(json.loads, bounded.render_all([source, "*a*"], growing=False))
    assert vast["done"] == plain and ordinary == render("*a*")
    assert json.loads(bounded.render_all([source], growing=True)[0]) == {"done": [], "lines": 0, "open": plain}


def test_code_that_stalls_its_lexer_loses_only_its_colours():
    code = "int\n" + (" " * 490 + "\n") * 60
    (tree,) = bounded.render_all([f"# Title\n```c\n{code}```"], growing=False)
    assert json.loads(tree)["done"] == [["h1", {}, "Title"], ["pre", {"language": "c"}, code]]


def test_too_much_text_is_refused(smol):
    assert "200000 characters" in smol.refusal("/ui/markdown", texts=["a" * 150_000] * 2)["message"]


@pytest.mark.parametrize("language", ["python", "JS", "console", "html", "yml", "no-such-language"])
def test_highlighting_keeps_every_character(language):
    code = "\n$ def f(x):  # é\n\treturn '<a>' + 1"
    assert text_of(highlight(code, language)) == code


LINES = [
    "",
    "",
    "text",
    "# title",
    "1. one",
    "2. two",
    "- item",
    "  more",
    "```py",
    "```",
    "> quote",
    "|a|b|",
    "|-|-|",
    "---",
]


@given(st.lists(st.sampled_from(LINES), max_size=12).map("\n".join))
def test_a_block_called_finished_never_changes(source):
    done, start = [], 0
    for end in range(1, len(source) + 1):
        step = render(source[start:end], growing=True)
        done += step["done"]
        start += sum(len(line) + 1 for line in source[start:end].split("\n")[: step["lines"]])
    assert done + nodes(source[start:]) == nodes(source)
