"""The string formats that are enforced. Any other is an annotation, and forbids nothing."""

import functools

from slotwise.server.grammar.normal.pattern_syntax import Parser
from slotwise.server.grammar.normal.regex import Regex

_HEX = "[0-9a-fA-F]"
_LEAP_YEAR = r"(\d\d(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00)"
_DAY = r"((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
_DATE = rf"(\d{{4}}-{_DAY}|{_LEAP_YEAR}-02-29)"
_CLOCK = r"([01]\d|2[0-3]):[0-5]\d"
_TIME = rf"{_CLOCK}:([0-5]\d|60)(\.\d+)?([zZ]|[+-]{_CLOCK})"
_HOURS = r"T(\d+H(\d+M)?(\d+S)?|\d+M(\d+S)?|\d+S)"
_OCTET = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_IPV4 = rf"{_OCTET}(\.{_OCTET}){{3}}"
_LABEL = "[a-zA-Z0-9]([a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?"
_DOMAIN = r"[a-zA-Z0-9]+((-+|\.)[a-zA-Z0-9]+)*"
_ATOM = r"[\w!#$%&'*+/=?^`{|}~-]+"
_GROUP = f"{_HEX}{{1,4}}"


def _ipv6() -> str:
    """Eight groups, or fewer around `::`. An IPv4 address may stand for the last two."""
    forms = [f"({_GROUP}:){{6}}({_GROUP}:{_GROUP}|{_IPV4})"]
    for before in range(8):
        head = f"({_GROUP}:){{{before}}}:" if before else "::"
        tails = [f"({_GROUP}:){{0,{7 - before - size}}}{last}" for size, last in ((1, _GROUP), (2, _IPV4))]
        forms.append(f"{head}({'|'.join(tails[: 7 - before])})?")
    return f"({'|'.join(forms)})"


def _uri() -> str:
    def text(more: str) -> str:
        return rf"([\w.~!$&'()*+,;={more}-]|%{_HEX}{{2}})"

    authority = rf"({text(':')}*@)?(\[[0-9a-fA-F:.]+\]|{text('')}*)(:\d*)?"
    path = f"//{authority}(/{text(':@/')}*)?|/?({text(':@')}{text(':@/')}*)?"
    return rf"[a-zA-Z][a-zA-Z0-9+.-]*:({path})(\?{text(':@/?')}*)?(#{text(':@/?')}*)?"


def _uuid(version: str, variant: str) -> str:
    return f"{_HEX}{{8}}-{_HEX}{{4}}-{version}{_HEX}{{3}}-{variant}{_HEX}{{3}}-{_HEX}{{12}}"


FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}[tT]{_TIME}",
    "duration": rf"P(\d+W|{_HOURS}|(\d+Y(\d+M)?(\d+D)?|\d+M(\d+D)?|\d+D)({_HOURS})?)",
    "email": rf"{_ATOM}(\.{_ATOM})*@({_DOMAIN}|\[{_IPV4}\])",
    "hostname": rf"{_LABEL}(\.{_LABEL})*",
    "ipv4": _IPV4,
    "ipv6": _ipv6(),
    "uri": _uri(),
    "uuid": _uuid(_HEX, _HEX),
    **{f"uuid{version}": _uuid(version, "[89abAB]") for version in "1345678"},  # pydantic's
}


@functools.cache
def format_regex(name: str) -> Regex:
    return Parser(FORMATS[name]).parse()
