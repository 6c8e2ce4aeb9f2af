from dataclasses import replace

import pytest

from slotwise.server.decisions.questions import Query, Question
from slotwise.server.errors import StartupError
from slotwise.server.loading.engine_options import context_options, model_options
from slotwise.server.loading.fit import shrink as fitting
from slotwise.server.loading.fit.bound import generous_bound
from slotwise.server.loading.fit.estimate import Estimate, Estimator, draft_path
from slotwise.server.loading.fit.shrink import MIB, budgets_of, fitted, shrink
from slotwise.server.loading.purpose import purpose_of
from slotwise.server.tasks.decide.service import Decisions
from slotwise.slots.llama.binding.memory import MemoryUse, context_use
from slotwise.slots.llama.binding.native import lib
from slotwise.slots.llama.models.model import Model
from slotwise.slots.llama.step.context import create_context
from tests import fakes
from tests.decision_models.models import write_decision_model
from tests.server.in_process import loaded, settings_of


def allocated(path, settings):
    model = Model(path, model_options(settings))
    context, _ = create_context(model, context_options(settings, purpose_of(model, settings)))
    uses = context_use(context)
    lib.llama_free(context)
    model.close()
    return uses["RAM"]


@pytest.mark.parametrize(
    ("model", "line"),
    [
        ("model_path", "-c 2048"),
        ("tiny_model_path", "-np 3 -ctk q8_0 -ctv q8_0"),
        ("tiny_model_path", "-fa off -ub 1024"),
        ("tiny_model_path", "--embeddings --pooling mean"),
    ],
)
def test_the_estimate_is_what_the_engine_then_allocates(request, model, line):
    path, settings = request.getfixturevalue(model), settings_of("-dev", "none", *line.split())
    with Estimator(path, settings) as estimate:
        expected = estimate(settings).uses["RAM"]
    actual = allocated(path, settings)
    for part in ("weights", "cache", "compute"):
        assert getattr(expected, part) == pytest.approx(getattr(actual, part), rel=0.05)
    assert min(actual.weights, actual.cache, actual.compute) > 0


@pytest.mark.parametrize("kind", ["laya", "kev", "clef", "lfm3-d1"])
def test_the_estimate_holds_after_a_whole_batch_decision(tmp_path, kind):
    flags = ["-m", write_decision_model(tmp_path / "model.gguf", kind), "-c", 1024, "-dev", "none", "--no-warmup"]
    with Estimator(flags[1], settings_of(*flags)) as estimate:
        expected = estimate(settings_of(*flags)).uses["RAM"].total
    with loaded(*flags) as assistant:
        query = Query("x" * 600, [Question("q", "choice", "Which?", {"a": "One", "b": "Two"})])
        assistant.wait(assistant.runtime.service(Decisions).decide(query))
        assert expected == pytest.approx(context_use(assistant.runtime.backend._context)["RAM"].total, rel=0.15)


@pytest.mark.parametrize("line", ["", "-np 8 -ctk f32 -ctv f32", "-fa off"])
def test_the_quick_bound_is_above_the_estimate(model_path, line):
    settings = settings_of(*line.split())
    with Estimator(model_path, settings) as estimate:
        total = sum(use.total for use in estimate(settings).uses.values())
    assert total < generous_bound(settings, model_path, None) < 4 * total


def test_nothing_is_measured_when_memory_is_plentiful(tiny_model_path, monkeypatch):
    monkeypatch.setattr(fitting, "free_memory", lambda: 4096 * MIB)
    monkeypatch.setattr(fitting, "Estimator", None)
    assert fitted(settings_of(), tiny_model_path) == settings_of()


def test_an_unset_window_shrinks_to_free_memory(tiny_model_path, monkeypatch):
    flags = ["-m", tiny_model_path, "-dev", "none", "-fitt", 1, "-fitc", 256]
    room = allocated(tiny_model_path, settings_of(*flags, "-c", 2048)).total + MIB + 1000
    monkeypatch.setattr(fitting, "free_memory", lambda: room)
    for more, window in [([], 2048), (["-fitc", 3000], 3072), (["--fit", "off"], 4096), (["-c", 4096], 4096)]:
        with loaded(*flags, *more) as assistant:
            assert assistant.runtime.limits.window == window


def test_a_size_that_the_user_chose_is_kept_with_a_warning(tiny_model_path, monkeypatch):
    warnings = []
    monkeypatch.setattr(fitting.log, "warning", lambda text, *values: warnings.append(text % values))
    monkeypatch.setattr(fitting, "free_memory", lambda: 100 * MIB)
    for size, count in [(1024, 0), (200_000, 1)]:
        assert fitted(settings_of("-c", size, "-dev", "none"), tiny_model_path).ctx_size == size
        assert sum("MiB short" in warning for warning in warnings) == count


def test_an_absurd_pool_is_refused_before_it_takes_memory(tiny_model_path):
    with pytest.raises(StartupError, match="lower -c"):
        loaded("-m", tiny_model_path, "-c", 2**26 + 1)


def test_a_draft_model_is_counted(tiny_model_path):
    settings = settings_of("-md", tiny_model_path, "-dev", "none")
    with Estimator(tiny_model_path, settings, draft=draft_path(settings)) as estimate:
        use = estimate(settings).uses["RAM"]
    assert use.draft == use.weights + use.cache + use.compute


def gpu_estimate(settings):
    """Ten layers of 100 MiB, each with 1 KiB for every cell."""
    cells, on_gpu = settings.ctx_size or 102_400, 10 if settings.gpu_layers < 0 else settings.gpu_layers
    layers = {"GPU0": on_gpu, "RAM": 10 - on_gpu}
    uses = {place: MemoryUse(count * 100 * MIB, count * cells * 1024) for place, count in layers.items()}
    return Estimate(uses, replace(fakes.limits(), cells=cells), layers=10)


@pytest.mark.parametrize(
    ("line", "vram", "size", "layers"),
    [
        ("", 2000, 0, -1),
        ("", 1500, 51_200, -1),
        ("", 730, 4096, 7),
        ("-np 2", 730, 8192, 6),
        ("-c 102400", 730, 102_400, 3),
        ("-ngl all", 730, 4096, -2),
        ("", 10, 4096, 0),
        ("-c 0", 730, 0, 3),
    ],
)
def test_the_window_gives_way_before_layers_do(monkeypatch, line, vram, size, layers):
    warnings = []
    monkeypatch.setattr(fitting.log, "warning", lambda text, *values: warnings.append(text % values))
    settings = settings_of(*line.split())
    chosen = shrink(settings, gpu_estimate, {"GPU0": vram * MIB, "RAM": 8000 * MIB})
    assert (chosen.ctx_size, chosen.gpu_layers) == (size, layers)
    assert (f"-c {size}," in str(warnings)) == (size != settings.ctx_size)
    assert (f"-ngl {layers}," in str(warnings)) == (layers != settings.gpu_layers)


@pytest.mark.parametrize(("vram", "size"), [(2000, 0), (1500, 51_200)])
def test_the_window_is_not_given_up_for_ram_that_holds_only_experts(vram, size):
    def with_experts(settings):
        estimate = gpu_estimate(settings)
        estimate.uses["RAM"].weights += 9000 * MIB
        estimate.uses["RAM"].compute += estimate.limits.cells  # the attention mask
        return estimate

    assert shrink(settings_of(), with_experts, {"GPU0": vram * MIB, "RAM": 8000 * MIB}).ctx_size == size


def test_the_window_is_not_given_up_for_a_state_of_fixed_size():
    def recurrent(settings):
        return replace(gpu_estimate(settings), uses={"RAM": MemoryUse(9000 * MIB, MIB)})

    assert shrink(settings_of(), recurrent, {"RAM": 8000 * MIB}).ctx_size == 0


def test_margins_follow_the_order_of_the_devices():
    free = {"GPU0": 100 * MIB, "GPU1": 100 * MIB, "RAM": 100 * MIB}
    budgets = budgets_of(settings_of("-dev", "GPU1,GPU0", "-fitt", "10,20"), free)
    assert budgets == {"GPU1": 90 * MIB, "GPU0": 80 * MIB, "RAM": 80 * MIB}
