"""llama-server's flags that no section defines. A section's flag always wins over these tables.

Each line is a flag's spellings, then V if it takes a value, then $ and its variable if it has one.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from slotwise.server.errors import StartupError
from slotwise.server.flags.spec import PREFIX

# Replies are the same with or without these, so they are accepted with a warning.
_IGNORED = {
    "slotwise leaves threads to OpenMP and the system; use taskset, OMP_PROC_BIND or OMP_WAIT_POLICY": """
        -C --cpu-mask V
        -Cr --cpu-range V
        --cpu-strict V
        --poll V
        -Cb --cpu-mask-batch V
        -Crb --cpu-range-batch V
        --cpu-strict-batch V
        --prio-batch V
        --poll-batch V
        --threads-http V $THREADS_HTTP""",
    "a draft model runs with the main model's threads and settings": """
        --spec-draft-threads -td --threads-draft V
        --spec-draft-threads-batch -tbd --threads-batch-draft V
        --spec-draft-cpu-mask -Cd --cpu-mask-draft V
        --spec-draft-cpu-range -Crd --cpu-range-draft V
        --spec-draft-cpu-strict --cpu-strict-draft V
        --spec-draft-prio --prio-draft V
        --spec-draft-poll --poll-draft V
        --spec-draft-cpu-mask-batch -Cbd --cpu-mask-batch-draft V
        --spec-draft-cpu-strict-batch --cpu-strict-batch-draft V
        --spec-draft-prio-batch --prio-batch-draft V
        --spec-draft-poll-batch --poll-batch-draft V
        --spec-draft-n-ubatch V $SPEC_DRAFT_N_UBATCH""",
    "only -ngld places a draft model": """
        --spec-draft-device -devd --device-draft V
        --spec-draft-override-tensor -otd --override-tensor-draft V
        --spec-draft-cpu-moe -cmoed --cpu-moe-draft $SPEC_DRAFT_CPU_MOE
        --spec-draft-n-cpu-moe --spec-draft-ncmoe -ncmoed --n-cpu-moe-draft V $SPEC_DRAFT_N_CPU_MOE""",
    "slotwise chooses drafts in its own way": """
        -lcs --lookup-cache-static V
        -lcd --lookup-cache-dynamic V
        --spec-draft-p-split --draft-p-split V $SPEC_DRAFT_P_SPLIT
        --spec-draft-p-min --draft-p-min V $SPEC_DRAFT_P_MIN
        --spec-draft-sampling V
        --spec-ngram-mod-n-min V
        --spec-ngram-mod-n-max V
        --spec-ngram-mod-n-match V
        --spec-ngram-simple-size-n V
        --spec-ngram-simple-size-m V
        --spec-ngram-simple-min-hits V
        --spec-ngram-map-k-size-n V
        --spec-ngram-map-k-size-m V
        --spec-ngram-map-k-min-hits V""",
    "slotwise samples on the CPU": """
        -bs --backend-sampling $BACKEND_SAMPLING
        --spec-draft-backend-sampling --no-spec-draft-backend-sampling $SPEC_DRAFT_BACKEND_SAMPLING""",
    "the projector chooses its own device and batches": """
        -mmdev --mmproj-device V
        --mtmd-batch-max-tokens V $MTMD_BATCH_MAX_TOKENS""",
    "slotwise keeps its own timings": "--perf --no-perf $PERF",
    "log lines have one format": """
        --log-colors V $LOG_COLORS
        --log-prefix --no-log-prefix $LOG_PREFIX
        --log-timestamps --no-log-timestamps $LOG_TIMESTAMPS""",
    "slotwise always works that way": """
        -e --escape
        -no-ag --no-agent
        --no-ui-mcp-proxy --no-webui-mcp-proxy""",
}

_REFUSED = {
    "built-in agent tools and MCP are absent": """
        --tools V $TOOLS
        --tools-runtime V
        --allow-unauthenticated-tools
        --mcp-servers-config V $MCP_SERVERS_CONFIG
        --mcp-servers-json V $MCP_SERVERS_JSON
        -ag --agent $AGENT
        --ui-mcp-proxy --webui-mcp-proxy $UI_MCP_PROXY
        --ui-mcp-proxy-allow-private-urls""",
    "audio and video are absent": """
        --tts-lang V
        --tts-voice V
        --video-fps V
        --video-timestamp-interval V
        --video-ffmpeg-dir V""",
    "control vectors are absent": """
        --control-vector V
        --control-vector-scaled V
        --control-vector-layer-range V""",
    "name a model with -m or -hf, and a projector with --mmproj": """
        -mu --model-url V $MODEL_URL
        -mmu --mmproj-url V $MMPROJ_URL
        -dr --docker-repo V $DOCKER_REPO
        --embd-gemma-default
        --fim-qwen-1.5b-default
        --fim-qwen-3b-default
        --fim-qwen-7b-default
        --fim-qwen-7b-spec
        --fim-qwen-14b-spec
        --fim-qwen-30b-default
        --gpt-oss-20b-default
        --gpt-oss-120b-default
        --vision-gemma-4b-default
        --vision-gemma-12b-default""",
    "put a model's shards in one folder, under their numbered names": "--ple --shard V $SHARD",
    "remote devices and tunnels are absent": """
        --rpc V $RPC
        --connect $CONNECT
        --connect-code V""",
    "llama-server has removed it too; see --spec-draft-n-max and its neighbours in --help": """
        --draft --draft-n --draft-max V
        --draft-min --draft-n-min V
        --spec-ngram-size-n V
        --spec-ngram-size-m V
        --spec-ngram-min-hits V""",
    "it fakes the acceptance of drafts": """
        --spec-synth-len V $SPEC_SYNTH_LEN
        --spec-synth-rates V $SPEC_SYNTH_RATES""",
    "the page keeps its own settings": """
        --ui-config --webui-config V $UI_CONFIG
        --ui-config-file --webui-config-file V $UI_CONFIG_FILE""",
    "images come only from hosts that you list; see --help": "--media-allow-private-urls $MEDIA_ALLOW_PRIVATE_URLS",
    "`slotwise models` lists the downloads": "-cl --cache-list",
    "slotwise has nothing like it": """
        --no-escape
        --reuse-port $REUSE_PORT
        --log-prompts-dir V""",
}


@dataclass(frozen=True, slots=True)
class OtherFlag:
    spellings: tuple[str, ...]
    takes_value: bool
    env: str
    refused: bool
    reason: str

    def set_aside(self, source: str, ignored: dict[str, str]) -> None:
        """Refuse it, or note that it has no effect. `source` is the flag, variable or key that gave it."""
        if self.refused:
            raise StartupError(f"{source} is not supported: {self.reason}")
        ignored[source] = self.reason


def other_flags() -> Iterator[OtherFlag]:
    for table in (_IGNORED, _REFUSED):
        for reason, lines in table.items():
            for line in lines.strip().splitlines():
                usage, _, variable = line.partition("$")
                spellings = tuple(word for word in usage.split() if word != "V")
                env = variable and f"{PREFIX}{variable}"
                yield OtherFlag(spellings, "V" in usage.split(), env, table is _REFUSED, reason)
