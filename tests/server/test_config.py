"""The file of --config, and what is said about unknown variables."""

from dataclasses import replace
from pathlib import Path

import pytest

from slotwise.server.errors import StartupError
from slotwise.server.flags import config
from slotwise.server.flags.parse import flags_of, parse_settings
from slotwise.server.flags.table import Settings
from slotwise.server.router.catalogue import read_catalogue


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    for variable in ("HOME", "HF_HUB_CACHE", "SLOTWISE_CACHE"):
        monkeypatch.setenv(variable, str(tmp_path))
    monkeypatch.chdir(tmp_path)


def parse(toml, line="", encoding="utf-8", **environment):
    Path("c.toml").write_bytes(toml.encode(encoding))
    return parse_settings(["--config", "c.toml", *line.split()], environment, Settings)


@pytest.mark.parametrize(
    ("toml", "line"),
    [
        ("ctx-size = 512\nn_predict = -1\nnp = '2'\ntemp = 0.5", "-c 512 -n -1 -np 2 --temp 0.5"),
        ("metrics = true\nwarmup = false\nno-mmap = true\nno-ui = 'off'", "--metrics --no-warmup --no-mmap --ui"),
        ("flash-attn = false\n--port = 1\nrope-scale = 4", "-fa off --port 1 --rope-scale 4"),
        ("host = ['a', 'b']\ntensor-split = [3, 1]\nalias = 'x,y'", "--host a,b -ts 3,1 -a x,y"),
        ("samplers = ['top_k', 'min_p']\nr = ['a,b', \"\\n\"]", r"--samplers top_k;min_p -r a,b -r \n"),
        ("lora = ['a', 'b']\nlora-scaled = 'c:0.5'", "--lora a,b --lora-scaled c:0.5"),
        ("[chat-template-kwargs]\nthink = false", '--chat-template-kwargs {"think":false}'),
        ("agent = false\npoll = 0", ""),
        ("", ""),
    ],
)
def test_a_key_means_what_its_flag_does(toml, line):
    assert replace(parse(toml), config="", warnings=()) == parse_settings(line.split(), {}, Settings)


def test_a_flag_beats_a_variable_which_beats_the_file():
    toml = "port = 1\nc = 1\nb = 1\napi-key = ['old']\nmetrics = true"
    variables = {"LLAMA_ARG_PORT": "2", "LLAMA_ARG_CTX_SIZE": "2", "LLAMA_ARG_ENDPOINT_METRICS": "0"}
    settings = parse(toml, "--port 3 --api-key new", **variables)
    assert (settings.port, settings.ctx_size, settings.batch_size) == (3, 2, 1)
    assert (settings.api_keys, settings.metrics) == (("new",), False)


def test_a_flag_beats_another_way_to_say_the_same():
    settings = parse("hf-repo = 'a/b'\nhf-file = 'c'\nsysf = 'd'", "-m e -sys f")
    assert (settings.model, settings.hf_repo, settings.hf_file, settings.system_prompt_file) == ("e", "", "", None)
    assert not parse("models-dir = 'a'", "-m b").is_router
    assert parse("hf-repo = 'a/b'", "--hf-file c").hf_repo == "a/b"


def test_the_files_rules_name_real_fields():
    named = set(config._COMMAND_LINE_ONLY).union(*(way for ways in config._ALTERNATIVES for way in ways))
    assert named <= flags_of(Settings).keys()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_it_reads_the_same_however_it_was_saved(encoding, tmp_path):
    settings = parse("sys = '''~é\r\nb'''\r\nlog-file = '~/log'\r\n", encoding=encoding)
    assert (settings.system_prompt, settings.log_file) == ("~é\nb", str(tmp_path / "log"))


def test_a_variable_may_name_it():
    parse("port = 7")
    assert parse_settings([], {"LLAMA_ARG_CONFIG": "~/c.toml"}, Settings).port == 7


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ("ctx-sise = 1", "unknown key 'ctx-sise'; did you mean ctx-size?"),
        ("LLAMA_ARG_PORT = 1", "did you mean port?"),
        ("port = 1\nmodel = a.gguf", "it is not TOML: Invalid value (at line 2"),
        ("port = 70000", "port '70000': expected a number from 0 to 65535"),
        ("metrics = 'maybe'", "expected on or off"),
        ("mmproj = false", "mmproj is not a switch: it takes FILE"),
        ("model = ['a', 'b']", "model takes one value"),
        ("api-key = ['a,b']", "an item of the list holds a separator"),
        ('model = "C:\\Users\\me"', "put text with backslashes in 'single quotes'"),
        ('model = "C:\\models"', "put text with backslashes in 'single quotes'"),
        ("api-key = []", "one or more"),
        ("[server]\nport = 1", "[server]: the file has no sections"),
        ("[model]\npath = 'a'", "[model]: the file has no sections"),
        ("c = 1\nctx-size = 2", "c and ctx-size set the same thing"),
        ("config = 'c.toml'", "config belongs on the command line"),
        ("rpc = 'a'", "rpc is not supported"),
    ],
)
def test_mistakes_are_named(toml, message):
    with pytest.raises(StartupError, match=r"^--config c\.toml: ") as error:
        parse(toml)
    assert message in str(error.value)


def test_a_key_without_effect_gets_a_warning():
    assert parse("poll = 0").warnings[0].startswith("poll has no effect")


def test_a_routers_models_take_the_file_last_and_as_it_was_at_the_start(monkeypatch):
    Path("p.ini").write_text("[a]\nmodel = a.gguf\nc = 3")
    monkeypatch.setenv("LLAMA_ARG_BATCH", "2")
    router = parse("models-preset = 'p.ini'\napi-key = 'k'\nnp = 1\nc = 1\nb = 1\nub = 1", "-np 4")
    Path("c.toml").unlink()
    model = next(spec.settings for spec in read_catalogue(router) if spec.name == "a")
    assert (model.parallel, model.ctx_size, model.batch_size, model.ubatch_size) == (4, 3, 2, 1)
    assert (router.api_keys, model.api_keys, model.is_router) == (("k",), (), False)


@pytest.mark.parametrize(
    ("variable", "advice"),
    [
        ("LLAMA_ARG_CTX_SISE", "did you mean LLAMA_ARG_CTX_SIZE?"),
        ("LLAMA_ARG_METRICS", "did you mean LLAMA_ARG_ENDPOINT_METRICS?"),
        ("LLAMA_ARG_API_KEY", "did you mean LLAMA_API_KEY?"),
        ("LLAMA_ARG_NO_WEBUI", "did you mean LLAMA_ARG_NO_UI?"),
        ("llama_arg_port", "did you mean LLAMA_ARG_PORT?"),
        ("LLAMA_ARG_SEED", "did you mean the flag --seed, which has none?"),
        ("LLAMA_ARG_ZZZ", "see --help"),
    ],
)
def test_an_unknown_variable_gets_a_suggestion(variable, advice):
    known = {"LLAMA_ARG_NO_HOST": "1", "LLAMA_ARG_NO_MMAP": "1", "LLAMA_ARG_AGENT": "0", "LLAMA_CACHE": "a"}
    warnings = parse_settings([], known | {variable: "1"}, Settings).warnings
    assert warnings == (f"{variable} has no effect: there is no such variable; {advice}",)
