from pathlib import Path

import pytest

from slotwise.server.errors import StartupError
from slotwise.server.flags.help import markdown_help, terminal_help
from slotwise.server.flags.parse import flags_of, parse_settings, sampling_choices
from slotwise.server.flags.table import Settings


def parse(line, **environment):
    return parse_settings(line.split(), environment, Settings)


def test_spellings():
    settings = parse("--ctx_size=512 -n -1 -np 2 --parallel 3 -a x,y --alias z --no-cache-prompt -ngl all")
    assert (settings.ctx_size, settings.n_predict, settings.parallel) == (512, -1, 3)
    assert (settings.aliases, settings.cache_prompt, settings.gpu_layers) == (("x", "y", "z"), False, -2)


def test_a_flag_overrides_its_variable():
    settings = parse("--port 1", LLAMA_ARG_PORT="2", LLAMA_ARG_CONTEXT_SHIFT="1", LLAMA_ARG_NO_UI="")
    assert (settings.port, settings.context_shift, settings.ui) == (1, True, False)


def test_only_the_sampler_settings_given_are_passed_on():
    chosen = sampling_choices(parse(r"--temp 0.2 --dry-sequence-breaker \n --dry-sequence-breaker é -l 5-inf"))
    assert chosen == {"temperature": 0.2, "dry_sequence_breakers": ("\n", "é"), "logit_bias": ((5, -float("inf")),)}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--ctx-sise 5", "did you mean --ctx-size?"),
        ("-c", "-c needs a value"),
        ("-c big", "-c 'big': expected a whole number"),
        ("--port 70000", "from 0 to 65535"),
        ("--temp nan", "expected a number"),
        ("-np 0", "at least one slot"),
        ("--samplers top_q", "unknown sampler 'top_q'"),
        ("model.gguf", "unexpected argument"),
    ],
)
def test_mistakes_are_named(line, message):
    with pytest.raises(StartupError) as error:
        parse(line)
    assert message in str(error.value)


def test_the_help_and_the_docs_come_from_the_table():
    spellings = [spelling for flag in flags_of(Settings).values() for spelling in flag.spellings + flag.negations]
    assert len(set(spellings)) == len(spellings)
    assert set(spellings) <= set(terminal_help({}, Settings).replace(",", " ").split())
    assert (Path(__file__).parents[2] / "docs" / "flags.md").read_text() == markdown_help() + "\n", "run `make docs`"
