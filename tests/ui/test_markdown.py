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


@pytest.mark.parametrize(
    ("before", "address", "after"),
    [
        ("", "https://a.test/A_(b)", ""),
        ("(see ", "https://a.test/A_(b_(c))", "), too"),
        ("(", "https://a.test/x", ")and"),
        ("[", "https://a.test/?a[]=1&b[c]", "]."),
        ("", "http://[::1]:80/{id}", "!"),
        ("见", "https://a.test/页", "。好"),
    ],
)
def test_a_bare_address_keeps_the_brackets_that_it_opens(before, address, after):
    assert nodes(before + address + after) == [
        ["p", {}, *filter(None, [before, ["a", {"href": address}, address], after])]
    ]


@pytest.mark.parametrize(
    ("source", "display", "text"),
    [
        ("so $a_1 * b_2 * c$.", "inline", "a1*b2*c"),
        ("$5 and $x$", "inline", "x"),
        ("the $n$th", "inline", "n"),
        ("$ x^2 $", "inline", "x2"),
        (r"\(a < \mathbf{AB}\)", "inline", "a<𝐀𝐁"),  # noqa: RUF001
        (r"$\$5$", "inline", "$5"),
        (r"\[x=1\]", "block", "x=1"),
        ("$$a\n=b\n$$", "block", "a=b"),
        ("1. Thus:\n   $$\n   a\n   =\n   + b\n   $$\n   and so on", "block", "a=+b"),
    ],
)
def test_formulas_become_mathml(source, display, text):
    (formula,) = (node for node in elements(nodes(source)) if node[0] == "math")
    assert (formula[1], text_of([formula])) == ({"display": display}, text)


@pytest.mark.parametrize(
    "source",
    [
        *("$5 and $10", "$5-$10, or $5/$6", "US$5 or CA$7", "5$ and 10$", "5 $ and 10 $ each", "$5 (or 6$)"),
        *("$HOME/$USER", "${a}/${b}", "$(a)$(b)", "rated $$ or $$$", "$ ls and $ cd"),
    ],
)
def test_prices_and_variables_stay_text(source):
    assert nodes(source) == [["p", {}, source]]


def test_escapes_and_code_are_no_formulas():
    assert nodes(r"\[1\] \$x\$ `$y$`") == [["p", {}, "[1] $x$ ", ["code", {}, "$y$"]]]


@pytest.mark.parametrize("source", ["$x^$", r"$\left( x$", "$" + "{" * 300 + "x" + "}" * 300 + "$"])
def test_a_faulty_formula_shows_its_source(source):
    assert nodes(source) == [["p", {}, ["code", {}, source]]]


def test_a_formula_cannot_grow_or_cover_the_page():
    tree = nodes(r"$\hspace{-9em}\hspace{9999em}\color{red}\href{https://a.test}{x}$")
    assert [node[1] for node in elements(tree) if node[1]] == [{"display": "inline"}]
    doubling = r"\newcommand{\twice}[1]{#1#1}" + r"\twice{" * 40 + "x" + "}" * 40
    (sent,) = bounded.render_all([f"${doubling}$"], growing=False)
    assert doubling in text_of(json.loads(sent)["done"])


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
    "$$",
    "\\[",
    "so:",
]


@given(st.lists(st.sampled_from(LINES), max_size=12).map("\n".join))
def test_a_block_called_finished_never_changes(source):
    done, start = [], 0
    for end in range(1, len(source) + 1):
        step = render(source[start:end], growing=True)
        done += step["done"]
        start += sum(len(line) + 1 for line in source[start:end].split("\n")[: step["lines"]])
    assert done + nodes(source[start:]) == nodes(source)
