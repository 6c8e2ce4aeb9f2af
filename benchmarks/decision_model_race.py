"""Races two servers on a chat model tagged as an openjev decision model, and prints a Markdown table.

The answers mean nothing, but the work is that of a real one: 16 questions on a state of 700 tokens.
"""

import asyncio
import shlex
import tempfile
import time
from pathlib import Path
from random import Random
from statistics import median

import gguf

from benchmarks import prose
from benchmarks.arguments import model_file, race_parser
from benchmarks.contestant import Contestant, Json
from benchmarks.rounds import play_rounds, ratio

QUESTIONS, STATE_TOKENS = 16, 700
TEMPLATE = (
    "<|im_start|>user\nRead this:\n{{ state }}\n\nDecide: {{ instructions }}\n"
    "{% for o in options %}({{ 'ABCDEFGHIJ'[loop.index0] }}) {{ o.key }} {{ o.description or '' }}\n{% endfor %}"
    "Give one letter.<|im_end|>\n<|im_start|>assistant{{ '\\n' }}"
)
WORKLOADS = ("A new state", "The same state, new questions")


def tag_as_openjev(source: Path, target: Path) -> None:
    reader = gguf.GGUFReader(source)
    architecture = reader.fields["general.architecture"].contents()
    writer = gguf.GGUFWriter(target, architecture)
    for key, field in reader.fields.items():
        if not key.startswith("GGUF.") and key != "general.architecture":
            writer.add_key_value(key, field.contents(), *field.types[:2])
    writer.add_string(f"{architecture}.decision.type", "openjev")
    writer.add_string("tokenizer.chat_template.systemone", TEMPLATE)
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def questions(rng: Random) -> Json:
    shapes: list[Json] = [
        {"type": "noul"},
        {"type": "choice", "criteria": dict.fromkeys(["baker", "pilot", "nurse", "farmer"])},
        {"type": "score", "criteria": ["never", "sometimes", "always"]},
    ]
    return {f"q{number}": {"instructions": prose.question(rng), **shapes[number % 3]} for number in range(QUESTIONS)}


async def one_round(server: Contestant, number: int) -> list[tuple[float, Json]]:
    rng = Random(number)
    state, results = prose.document(rng, STATE_TOKENS), []
    for _ in WORKLOADS:
        started = time.perf_counter()
        reply = await server.post("/v1/systemone", {"state": state, "questions": questions(rng)})
        results.append((time.perf_counter() - started, reply))
    return results


async def race(servers: list[Contestant], rounds: int) -> None:
    for server in servers:
        await server.post("/v1/systemone", {"state": "Hello.", "questions": questions(Random(-1))})
    results, _ = await play_rounds(lambda side, draw: one_round(servers[side], draw), 2, rounds)
    print("| Workload | Ratio | Median seconds | Input tokens |\n|---|---|---|---|")
    for index, title in enumerate(WORKLOADS):
        seconds = [[result[index][0] for result in side] for side in results]
        cells = [
            title,
            ratio(seconds[1], seconds[0]),
            " / ".join(f"{median(side):.2f}" for side in seconds),
            " / ".join(str(side[-1][index][1]["usage"]["input_tokens"]) for side in results),
        ]
        print(f"| {' | '.join(cells)} |")


def main() -> None:
    parser = race_parser(__doc__)
    arguments = parser.parse_args()
    source = model_file(arguments.model)
    print(f"{source.name}, {arguments.threads} threads, {arguments.rounds} rounds; pairs are ours / the peer's\n")
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "openjev.gguf")
        tag_as_openjev(source, model)
        flags = ["-m", str(model), "-t", str(arguments.threads)]
        commands = [shlex.split(command) + flags for command in (arguments.ours, arguments.peer)]
        with Contestant(commands[0]) as ours, Contestant(commands[1]) as peer:
            asyncio.run(race([ours, peer], arguments.rounds))


if __name__ == "__main__":
    main()
