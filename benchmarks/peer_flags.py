"""The flags that `race --search` tries on llama-server. A workload's `tuned_flags` join those that did best."""

LEAN = "-bs -lm none"  # sampling in the graph, and weights in ordinary memory
SHORT_NGRAMS = "--spec-type ngram-simple --spec-ngram-simple-size-n 4 --spec-ngram-simple-size-m 15"
_ANY_STREAM = ("-fa off", "-bs", "-lm none", "--no-repack", "--spec-default")
_DRAFTS = (
    "--spec-default",
    "--spec-type ngram-simple",
    SHORT_NGRAMS,
    "--spec-type ngram-map-k4v",
    "--spec-type ngram-cache",
)

CANDIDATES = {
    "prompt": ("-np 1", "-ub 128", "-fa off", "-lm none", "--no-repack"),
    "one": ("-np 1", *_ANY_STREAM),
    "two": ("-np 1", "-np 2", *_ANY_STREAM),
    "eight": ("-kvu", *_ANY_STREAM),
    "deep": _ANY_STREAM,
    "prefix": ("-kvu", "-fa off"),
    "burst": ("-np 1", "-np 2", "-kvu"),
    "conversations": ("-kvu", "-np 2", "-np 12 -c 24576", "-kvu --no-cache-idle-slots"),
    "schema": ("-np 1", *_DRAFTS[:3]),
    "copy": _DRAFTS,
    "resemble": ("-np 1", *_ANY_STREAM),
    "pause": ("-b 32", "-b 64", "-b 128"),
    "restart": ("-ub 128", "-ub 2048", "-fa off"),
}
