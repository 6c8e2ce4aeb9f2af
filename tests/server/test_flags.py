import re
import subprocess
import sys
from pathlib import Path

import pytest

from slotwise.server.errors import StartupError
from slotwise.server.flags.help import markdown_help, terminal_help
from slotwise.server.flags.others import other_flags
from slotwise.server.flags.parse import flags_of, parse_settings, sampling_choices
from slotwise.server.flags.table import SECTIONS, Settings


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
        ("--rope-scale 0", "above 0"),
        ("--lora-scaled a.gguf", "expected FILE:SCALE"),
        ("--override-kv a=long:1", "KEY=TYPE:VALUE"),
        ("--override-kv a=int:x", "expected a whole number"),
        (f"--override-kv a=str:{'x' * 128}", "at most 127 bytes"),
        ("-ot exps", "PATTERN=BUFFER"),
        ("-ts 1,-1", "from 0 up"),
        ("-lm fast", "expected one of"),
        ("--poll", "--poll needs a value"),
        ("--models-dir x -m y", "--models-dir serves several models, and -m or -hf names one"),
        ("model.gguf", "unexpected argument"),
    ],
)
def test_mistakes_are_named(line, message):
    with pytest.raises(StartupError) as error:
        parse(line)
    assert message in str(error.value)


def test_adapters_add_up_in_order_in_every_form():
    settings = parse("--lora a,b --lora-scaled c -0.5 --lora-scaled d:2,C:/e:.25 --lora f -n 1")
    scales = [("a", 1), ("b", 1), ("c", -0.5), ("d", 2), ("C:/e", 0.25), ("f", 1)]
    assert [(str(path), scale) for path, scale in settings.adapters] == scales
    assert parse("--lora-init-without-apply --lora a").adapters == ((Path("a"), 0),)


def test_values_may_hold_commas():
    settings = parse(r"--override-kv a=str:x,y,b.c=bool:false -ot blk\.\d{1,2}=CPU,exps=CUDA0")
    assert settings.metadata_overrides == (("a", "x,y"), ("b.c", False))
    assert settings.placements == ((r"blk\.\d{1,2}", "CPU"), ("exps", "CUDA0"))


def test_older_launchers_send_flash_attention_bare():
    assert [parse(line).flash_attn for line in ("-fa", "-fa -c 8", "-fa off", "-fa -1")] == ["on", "on", "off", "auto"]


def test_the_last_of_two_forms_wins():
    assert parse("--rope-freq-scale 0.5 --rope-scale 8").rope_freq_scale == 0.125
    assert parse("--rope-freq-scale 0.5", LLAMA_ARG_ROPE_SCALE="8").rope_freq_scale == 0.5


def test_flags_that_only_tune_performance_get_one_warning_each():
    settings = parse("--poll 0 --poll=1 -bs -c 8", LLAMA_ARG_THREADS_HTTP="2", LLAMA_ARG_AGENT="0")
    assert [warning.split()[0] for warning in settings.warnings] == ["LLAMA_ARG_THREADS_HTTP", "--poll", "-bs"]
    assert settings.ctx_size == 8


def test_the_variable_of_a_refused_flag_is_refused():
    with pytest.raises(StartupError, match="LLAMA_ARG_MODEL_URL is not supported"):
        parse("", LLAMA_ARG_MODEL_URL="model.gguf")


def manual_rows(engine_source):
    """(spellings, whether it takes a value, variable) for each flag of llama-server's manual."""
    manual = (engine_source / "tools" / "server" / "README.md").read_text()
    for usage, text in re.findall(r"^\| `(-.*?)` \|(.*)", manual.partition("HELP_END")[0], re.MULTILINE):
        spellings, value = re.fullmatch(r"(-[\w.-]+(?:, -[\w.-]+)*)(.*)", usage).groups()
        variable = re.search(r"\(env: (\w+)\)", text)
        yield spellings.split(", "), bool(value), variable[1] if variable else ""


def test_every_flag_of_the_manual_is_defined_ignored_or_refused(engine_source):
    others = {spelling: other for other in other_flags() for spelling in other.spellings}
    defined = {spelling: flag for flag in flags_of(Settings).values() for spelling in flag.spellings + flag.negations}
    rows = list(manual_rows(engine_source))
    assert len(rows) > 250
    for spellings, takes_value, variable in rows:
        for spelling in spellings:
            if flag := defined.get(spelling):
                assert bool(flag.parse) == takes_value, spelling
                assert flag.env == variable or not variable, spelling
                continue
            assert others[spelling].takes_value == takes_value and others[spelling].env in ("", variable), spelling
            line = f"{spelling} 1" if takes_value else spelling
            if others[spelling].refused:
                with pytest.raises(StartupError, match=f"^{spelling} is not supported"):
                    parse(line)
            else:
                assert [warning.split()[0] for warning in parse(line).warnings] == [spelling]
    assert set(others) <= {spelling for spellings, _, _ in rows for spelling in spellings}


def test_the_compatibility_page_lists_the_other_flags():
    page = (Path(__file__).parents[2] / "docs" / "compatibility.md").read_text()
    ignored, _, refused = page.partition("### Absent")
    for other in other_flags():
        assert any(f"`{spelling}`" in (refused if other.refused else ignored) for spelling in other.spellings), other


def test_no_section_hides_a_field_of_another():
    names = [name for section in (*SECTIONS, Settings) for name in section.__annotations__]
    assert len(set(names)) == len(names)


def test_help_imports_nothing_slow():
    code = "import sys; from slotwise.server.cli import main; main(['--help']); print(*sys.modules, file=sys.stderr)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stderr.split()
    assert not {"numpy", "llama_cpp", "fastapi", "pydantic", "jinja2", "asyncio"} & set(modules)


def test_the_help_and_the_docs_come_from_the_table():
    spellings = [spelling for flag in flags_of(Settings).values() for spelling in flag.spellings + flag.negations]
    assert len(set(spellings)) == len(spellings)
    assert set(spellings) <= set(terminal_help({}, Settings).replace(",", " ").split())
    assert (Path(__file__).parents[2] / "docs" / "flags.md").read_text() == markdown_help() + "\n", "run `make docs`"
