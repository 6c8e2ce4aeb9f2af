"""Templates made up for the tests. They are short, so that each token matters, and show every variable."""

SHOW = "{% macro show(value) %}{{ value if value is string else value | tojson }}{% endmacro %}"
IMAGES = "{% for image in images %}{{ image }}{% endfor %}"
OPTIONS = "{% for o in options %}|{{ o.label }}{{ o.key }}={{ show(o.description) }}{% endfor %}"
UNLABELLED = OPTIONS.replace("{{ o.label }}", "")
QUESTION = "{{ type[0] }}:{{ show(instructions) }}"


def _chat(body):
    return SHOW + "<|im_start|>" + IMAGES + "{{ show(state) }}\n" + body + "<|im_end|>"


LETTERED = _chat(QUESTION + UNLABELLED)
LABELLED = _chat("{{ id }}" + QUESTION + OPTIONS)
NAMELESS = _chat(QUESTION + OPTIONS)
SWITCHED = _chat("<|switch|>" + QUESTION + OPTIONS)
SCHEMA = _chat(
    "{% for q in questions %}{{ q.id }}{{ q.type[0] }}{{ show(q.instructions) }}"
    + OPTIONS.replace("in options", "in q.options")
    + "{% endfor %}?{{ id }}"
)
PACKED = (
    SHOW + "<|startoftext|><|im_start|>user\n"
    "{% if state is not none %}{{ show(state) }}{{ '\\n' }}{% endif %}" + QUESTION + OPTIONS + "<|im_end|>"
)
POINTED = (
    "{{ state }}<|im_start|>{{ instructions }}"
    "{% for o in options %}{{ o.key }}={{ o.description or '' }}<|box_end|>{% endfor %}<|im_end|>"
)
MASKED = (
    SHOW + "[CLS]" + QUESTION + "[SEP]{% for o in options %}[MASK]{{ o.key }}={{ show(o.description) }}{% endfor %}"
    "[SEP]{{ show(state) }}[SEP]"
)
BUDGETED = (
    SHOW + "{{ sep }}[CLS]{{ sep }}{{ mark_state }}{{ show(state) }}{{ sep }}{{ mark_question }}" + QUESTION + ""
    "{% for o in options %}{{ sep }}[MASK]{{ sep }}{{ mark_option }}{{ o.key }}={{ show(o.description) }}{% endfor %}"
    "{{ sep }}[SEP]"
)
_SPANS = "{% for o in q.options %}{{ sep }}|{{ sep }}{{ mark_option }}{{ o.key }}={{ show(o.description) }}{% endfor %}"
JOINT = (
    SHOW + "{{ show(state) }}{% for q in questions %}{{ sep }} {{ q.id }}:"
    "{{ sep }}{{ mark_question }}{{ show(q.instructions) }}" + _SPANS + "{% endfor %}{{ sep }}<|im_end|>"
)
SPANNED = (
    SHOW + "{% for q in questions %}{{ show(state) }}\n{{ q.type[0] }}:{{ show(q.instructions) }}" + _SPANS + ""
    "{{ sep }}{{ mark_question }}<|im_end|>{% endfor %}"
)
