"""The table of flags as a script that makes a shell complete modes, flags and their values."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import fields
from string import Template

from slotwise.server.flags.parse import flags_of
from slotwise.server.flags.spec import Flag
from slotwise.server.flags.table import Settings

Groups = dict[tuple[str, ...], list[Flag]]  # the flags, by the modes that take them
Actions = dict[str, str]  # the words that may follow a mode, as in `models pull`


class _Script(Template):
    delimiter = "@@"  # the shells have their own use for $


_BASH = _Script("""\
_slotwise() {
    local word=${COMP_WORDS[COMP_CWORD]} flag=${COMP_WORDS[COMP_CWORD-1]} mode=@@default offers=
    # bash splits --flag=value into three words.
    [[ $word == = ]] && word=
    [[ $flag == = ]] && flag=${COMP_WORDS[COMP_CWORD-2]}
    case ${COMP_WORDS[1]} in @@modes) mode=${COMP_WORDS[1]} ;; esac
    [[ $word == -* ]] || case "$COMP_CWORD $mode" in
@@names
    esac
@@flags
    COMPREPLY=($(compgen -W "$offers" -- "$word"))
}
complete -F _slotwise slotwise""")

_ZSH = _Script("""\
#compdef slotwise
_slotwise() {
    local mode=@@default
    local -a specs names=(@@names)
    local -A actions=(@@actions)
    if ((CURRENT == 2)) && [[ $PREFIX != -* ]]; then _describe mode names; return; fi
    case $words[2] in @@modes) mode=$words[2]; shift words; ((CURRENT--)) ;; esac
@@flags
    [[ $actions[$mode] ]] && specs+=("1:action:($actions[$mode])")
    _arguments : $specs
}
# This file may be sourced, or found on $fpath.
if [[ $funcstack[1] == _slotwise ]]; then _slotwise; else compdef _slotwise slotwise; fi""")

_FISH = _Script("""\
function __slotwise_mode
    set -l mode (commandline -opc)[2]
    contains -- "$mode" @@modes; or set mode @@default
    contains -- $mode $argv
end
complete -c slotwise -f
@@names
@@flags""")


def completion_script(shell: str, modes: dict[str, str], kinds: dict[str, type[Settings]]) -> str:
    """`modes` has each mode's summary, the default mode first, and `kinds` has its flags."""
    takers: dict[Flag, tuple[str, ...]] = {}
    for mode, kind in kinds.items():
        for flag in flags_of(kind).values():
            takers[flag] = (*takers.get(flag, ()), mode)
    groups: Groups = {}
    for flag, names in takers.items():
        groups.setdefault(names, []).append(flag)
    actions = {
        mode: " ".join(field.metadata["actions"])
        for mode, kind in kinds.items()
        for field in fields(kind)
        if "actions" in field.metadata
    }
    script, write = {"bash": (_BASH, _bash), "zsh": (_ZSH, _zsh), "fish": (_FISH, _fish)}[shell]
    return script.substitute(write(modes, actions, groups), default=next(iter(modes)))


def _bash(modes: dict[str, str], actions: Actions, groups: Groups) -> dict[str, str]:
    lines = []
    for names, flags in groups.items():
        lines += [f"    case $mode in {'|'.join(names)})", "        case $flag in"]
        lines += [f"            {'|'.join(flag.spellings)}) {_bash_value(flag)} ;;" for flag in flags if flag.parse]
        spellings = " ".join(spelling for flag in flags for spelling, _ in _described(flag))
        lines += ["        esac", f"        offers+=' {spellings}' ;;", "    esac"]
    places = {"'1 '*": " ".join(modes)} | {f"'2 {mode}'": words for mode, words in actions.items()}
    offers = [f"        {place}) {_bash_offer(words)} ;;" for place, words in places.items()]
    return {"modes": "|".join(modes), "names": "\n".join(offers), "flags": "\n".join(lines)}


def _bash_offer(words: str) -> str:
    return f"""COMPREPLY=($(compgen -W '{words}' -- "$word")); return"""


def _bash_value(flag: Flag) -> str:
    if flag.choices:
        return _bash_offer(" ".join(flag.choices))
    if flag.takes_path:
        return f"compopt -o {'dirnames' if flag.takes_folder else 'default'}; return"
    return "return"


def _zsh(modes: dict[str, str], actions: Actions, groups: Groups) -> dict[str, str]:
    lines = []
    for names, flags in groups.items():
        lines.append(f"    case $mode in {'|'.join(names)}) specs+=(")
        lines += [f"        {shlex.quote(spec)}" for flag in flags for spec in _zsh_specs(flag)]
        lines.append("    ) ;; esac")
    described = shlex.join(f"{name}:{summary}" for name, summary in modes.items())
    pairs = shlex.join(word for pair in actions.items() for word in pair)
    return {"modes": "|".join(modes), "names": described, "actions": pairs, "flags": "\n".join(lines)}


def _zsh_specs(flag: Flag) -> Iterator[str]:
    def escape(text: str) -> str:
        return re.sub(r"[\\:\[\]]", r"\\\g<0>", text)

    paths = "_files -/" if flag.takes_folder else "_files" if flag.takes_path else " "
    action = f"({' '.join(flag.choices)})" if flag.choices else paths
    value = f":{escape(flag.placeholder)}:{action}" if flag.parse else ""
    for spelling, text in _described(flag):
        yield f"*{spelling}[{escape(text)}]{value}"


def _fish(modes: dict[str, str], actions: Actions, groups: Groups) -> dict[str, str]:
    def complete(condition: str, *options: str) -> str:
        return shlex.join(["complete", "-c", "slotwise", "-n", condition, *options])

    lines = [
        complete(f"__slotwise_mode {' '.join(names)}", *_fish_options(spelling, flag), "-d", text)
        for names, flags in groups.items()
        for flag in flags
        for spelling, text in _described(flag)
    ]
    place = "test (count (commandline -opc)) ="
    described = [complete(f"{place} 1", "-a", name, "-d", summary) for name, summary in modes.items()]
    described += [complete(f"__slotwise_mode {mode}; and {place} 2", "-a", words) for mode, words in actions.items()]
    return {"modes": " ".join(modes), "names": "\n".join(described), "flags": "\n".join(lines)}


def _fish_options(spelling: str, flag: Flag) -> list[str]:
    options = ["-l" if spelling.startswith("--") else "-o", spelling.lstrip("-")]
    if flag.takes_folder:
        return [*options, "-x", "-a", "(__fish_complete_directories)"]
    if flag.takes_path:
        return [*options, "-r", "-F"]
    return [*options, "-x", "-a", " ".join(flag.choices)] if flag.parse else options


def _described(flag: Flag) -> list[tuple[str, str]]:
    return [(one, flag.help) for one in flag.spellings] + [(one, f"turn off: {flag.help}") for one in flag.negations]
