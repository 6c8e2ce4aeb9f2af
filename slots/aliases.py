"""Old import paths and names, which keep working with a DeprecationWarning.

The table is in slots/ because both packages need it, and slots/ may not import server/.
"""

import importlib
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import partial, wraps
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

# Old to new, without the leading "slotwise.". An entry is a module, "module:name" or "module:Class.attribute".
# A package's entry covers its modules. A name is listed under its module's new path.
ALIASES = {
    "server.api.access": "server.api.http.access",
    "server.api.anthropic": "server.api.dialects.anthropic",
    "server.api.blocks": "server.api.common.blocks",
    "server.api.body": "server.api.http.body",
    "server.api.chatting": "server.api.common.conversation",
    "server.api.embeddings": "server.api.dialects.embeddings",
    "server.api.exchange": "server.api.http.middleware",
    "server.api.failures": "server.api.http.errors",
    "server.api.images": "server.api.common.images",
    "server.api.logprobs": "server.api.common.logprobs",
    "server.api.metrics": "server.api.http.metrics",
    "server.api.native": "server.api.dialects.native",
    "server.api.openai": "server.api.dialects.openai",
    "server.api.openai_decisions": "server.api.dialects.openai_decisions",
    "server.api.ops": "server.api.dialects.ops",
    "server.api.options": "server.api.common.options",
    "server.api.rerank": "server.api.dialects.rerank",
    "server.api.responses": "server.api.dialects.responses",
    "server.api.systemone": "server.api.dialects.systemone",
    "server.api.ui": "server.api.dialects.ui",
    "server.api.ui.highlight": "server.markdown.highlight",
    "server.api.ui.markdown": "server.markdown.tree",
    "server.api.wire": "server.api.http.routing",
    "server.app": "server.api.app",
    "server.engine_options": "server.loading.engine_options",
    "server.fingerprint": "server.models.fingerprint",
    "server.fit": "server.loading.fit",
    "server.machine": "server.loading.machine",
    "server.modes.assistant": "server.python_api.assistant",
    "server.projector": "server.loading.projector",
    "server.prompt": "server.templates",
    "server.prompt.conversation": "server.conversation",
    "server.prompt.formats": "server.parsers.formats",
    "server.prompt.formats.rules": "server.grammar.rules",
    "server.prompt.formats.schemas": "server.grammar.arguments",
    "server.prompt.lark": "server.grammar.lark",
    "server.prompt.parts": "server.parsers.parts",
    "server.prompt.plan": "server.templates.reply_plan",
    "server.prompt.reader": "server.parsers.reader",
    "server.prompt.schemas": "server.grammar.schemas",
    "server.prompt.splitter": "server.parsers.splitter",
    "server.purpose": "server.loading.purpose",
    "server.scheduling": "server.loading.scheduling",
    "server.tasks.decide.questions": "server.decisions.questions",
    "server.tasks.decide.trained.items": "server.decisions.items",
    "server.tasks.decide.trained.labels": "server.decisions.labels",
    "server.tasks.decide.trained.table": "server.decisions.table",
    "server.tasks.decide.trained.traits": "server.decisions.traits",
    "server.tasks.decide.trained.wording": "server.decisions.formatting",
    "server.tasks.gbnf": "server.grammar.gbnf",
    "server.text_files": "server.flags.text_files",
    "slots.llama.backend": "slots.llama.step.backend",
    "slots.llama.batch": "slots.llama.step.batch",
    "slots.llama.builtin_templates": "slots.llama.models.builtin_templates",
    "slots.llama.candidates": "slots.llama.sampling.candidates",
    "slots.llama.chain": "slots.llama.sampling.chain",
    "slots.llama.context": "slots.llama.step.context",
    "slots.llama.devices": "slots.llama.binding.devices",
    "slots.llama.draft_model": "slots.llama.step.draft_model",
    "slots.llama.grammar": "slots.llama.grammars.compiler",
    "slots.llama.grammar_guide": "slots.llama.grammars.guide",
    "slots.llama.grammar_speller": "slots.llama.grammars.speller",
    "slots.llama.huge_pages": "slots.llama.binding.huge_pages",
    "slots.llama.kernels": "slots.llama.binding.kernels",
    "slots.llama.loading": "slots.llama.models.loading",
    "slots.llama.logits": "slots.llama.sampling.logits",
    "slots.llama.long_text": "slots.llama.models.long_text",
    "slots.llama.marks": "slots.llama.step.marks",
    "slots.llama.memory": "slots.llama.binding.memory",
    "slots.llama.model": "slots.llama.models.model",
    "slots.llama.native": "slots.llama.binding.native",
    "slots.llama.sampler": "slots.llama.sampling.sampler",
    "slots.llama.shim": "slots.llama.binding.shim",
    "slots.llama.vision": "slots.llama.step.vision",
    "slots.llama.vocabulary": "slots.llama.models.vocabulary",
    "slots.stream": "slots.submission",
    "slots.totals": "slots.stats",
    "server.api.dialects.native.completion:sampler_settings": "server.api.common.summary:sampler_settings",
    "server.api.http.middleware:Exchange": "server.api.http.middleware:RequestMiddleware",
    "server.api.http.routing:EventStream": "server.api.http.streaming:EventStream",
    "server.api.http.routing:data_frame": "server.api.http.dialect:data_frame",
    "server.decisions.formatting:Wording": "server.decisions.formatting:Formatter",
    "server.decisions.labels:Letters": "server.decisions.labels:LetterLabels",
    "server.decisions.labels:Words": "server.decisions.labels:WordLabels",
    "server.decisions.questions:prefill_all": "server.tasks.prefill:prefill_all",
    "server.decisions.questions:read_all": "server.tasks.prefill:read_all",
    "server.decisions.traits:Traits.wording": "server.decisions.traits:Traits.formatter",
    "server.tasks.decide.trained.answers:entropy_confidence": "server.decisions.questions:entropy_confidence",
    "server.tasks.replies:Delta.picks": "server.tasks.replies:Delta.samples",
    "server.tasks.replies:Reply.picks": "server.tasks.replies:Reply.samples",
    "server.tasks.replies:Reply.prompt_readings": "server.tasks.replies:Reply.prompt_logprobs",
    "server.templates.history:Habits": "server.templates.history:Capabilities",
    "server.templates.renderer:Renderer.habits": "server.templates.renderer:Renderer.capabilities",
    "server.templates.reply_plan:ReplyGrammar": "server.parsers.formats.reply_grammar:ReplyGrammar",
    "server.templates.tokenizer:PromptTokenizer.shield": "server.templates.tokenizer:PromptTokenizer.escape",
    "server.templates.tokenizer:unshield": "server.templates.tokenizer:unescape",
    "slots.admission:Line": "slots.wait_queue:WaitQueue",
    "slots.admission:Overloaded": "slots.errors:Overloaded",
    "slots.admission:Stopped": "slots.errors:Stopped",
    "slots.job:Job.next_probes": "slots.job:Job.next_queries",
    "slots.job:Job.stream": "slots.job:Job.submission",
    "slots.request:Output.picks": "slots.request:Output.samples",
    "slots.request:Pick": "slots.request:SampledToken",
    "slots.request:Prefilled.readings": "slots.request:Prefilled.query_results",
    "slots.request:Probe": "slots.request:LogprobQuery",
    "slots.request:Reading": "slots.request:LogprobResult",
    "slots.request:Request.probes": "slots.request:Request.queries",
    "slots.request:SampledToken.reading": "slots.request:SampledToken.logprobs",
    "slots.scheduler:Scheduler.batcher": "slots.scheduler:Scheduler._batcher",
    "slots.scheduler:Scheduler.latest": "slots.scheduler:Scheduler._latest",
    "slots.scheduler:Scheduler.pool": "slots.scheduler:Scheduler._pool",
    "slots.scheduler:Scheduler.slots": "slots.scheduler:Scheduler._slots",
    "slots.scheduler:Scheduler.store": "slots.scheduler:Scheduler._store",
    "slots.scheduler:Scheduler.totals": "slots.scheduler:Scheduler.stats",
    "slots.scheduler:Scheduler.transfers": "slots.scheduler:Scheduler._transfers",
    "slots.stats:Totals": "slots.stats:Stats",
    "slots.step:Span.probes": "slots.step:Span.queries",
    "slots.step:SpanResult.picks": "slots.step:SpanResult.samples",
    "slots.step:SpanResult.readings": "slots.step:SpanResult.query_results",
    "slots.submission:Stream": "slots.submission:Submission",
}

_ROOT = "slotwise."


def _warn(old: str, new: str, depth: int) -> None:
    old, new = (_ROOT + name.replace(":", ".") for name in (old, new))
    warnings.warn(f"{old} is now {new}", DeprecationWarning, stacklevel=depth + 1)


def _moved_to(module: str) -> str | None:
    parent = module
    while parent and parent not in ALIASES:
        parent = parent.rpartition(".")[0]
    return ALIASES[parent] + module.removeprefix(parent) if parent else None


def _old_names(module: str) -> list[str]:
    return [old for old in ALIASES if old.startswith(f"{module}:")]


class _MovedModule(Loader):
    def __init__(self, old: str, new: str) -> None:
        self._old, self._new = old, new

    def exec_module(self, module: ModuleType) -> None:
        moved = importlib.import_module(_ROOT + self._new)
        if hasattr(moved, "__path__"):  # a package keeps its old name, under which Python will look for its modules
            vars(module).update(__path__=[], __getattr__=partial(getattr, moved))
        else:
            sys.modules[module.__name__] = moved
        _warn(self._old, self._new, 2)


class _ModuleWithOldNames(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        path = self.name.removeprefix(_ROOT)

        def find_old_name(name: str) -> Any:
            if name == "__all__":  # for `import *`
                names = [*vars(module), *(old.partition(":")[2] for old in _old_names(path))]
                return [each for each in names if each.isidentifier() and not each.startswith("_")]
            if (new := ALIASES.get(f"{path}:{name}")) is None:
                raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
            _warn(f"{path}:{name}", new, 2)
            home, _, new_name = new.partition(":")
            return getattr(importlib.import_module(_ROOT + home), new_name)

        vars(module)["__getattr__"] = find_old_name
        for old in _old_names(path):
            if "." in (name := old.partition(":")[2]):
                _forward_attribute(getattr(module, name.partition(".")[0]), old, ALIASES[old])


def _forward_attribute(owner: Any, old: str, new: str) -> None:
    old_name, new_name = old.rpartition(".")[2], new.rpartition(".")[2]

    def read(self: object) -> Any:
        _warn(old, new, 2)
        return getattr(self, new_name)

    def write(self: object, value: object) -> None:
        _warn(old, new, 2)
        setattr(self, new_name, value)

    setattr(owner, old_name, property(read, write))
    if new_name in getattr(owner, "__dataclass_fields__", ()):
        owner.__init__ = _accepting_keyword(owner.__init__, old, new)


def _accepting_keyword(function: Callable[..., None], old: str, new: str) -> Callable[..., None]:
    old_name, new_name = old.rpartition(".")[2], new.rpartition(".")[2]

    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> None:
        if old_name in keywords:
            _warn(old, new, 2)
            keywords[new_name] = keywords.pop(old_name)
        function(*arguments, **keywords)

    return call


class _Finder(MetaPathFinder):
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not name.startswith(_ROOT):
            return None
        module = name.removeprefix(_ROOT)
        if new := _moved_to(module):
            return ModuleSpec(name, _MovedModule(module, new))
        spec = PathFinder.find_spec(name, path) if _old_names(module) else None
        if spec and spec.origin:
            spec.loader = _ModuleWithOldNames(name, spec.origin)
        return spec


def install() -> None:
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())
