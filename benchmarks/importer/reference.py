"""What transformers makes of a checkpoint. It runs under the Python that has torch, and prints JSON.

python -m benchmarks.importer.reference FOLDER TEXT...
"""

import json
import sys
from pathlib import Path

import torch
import transformers
from transformers import AutoConfig, AutoModel, AutoTokenizer

from benchmarks.importer.configs import Json


def outputs(folder: Path, prompts: list[list[int]], answers: list[int]) -> list[list[float]]:
    """For each prompt: the next token's probabilities, the embedding, or the reranker's score.

    `answers` are the ids of "yes" and "no".
    """
    architecture = AutoConfig.from_pretrained(folder).architectures[0]
    pooling_file = folder / "1_Pooling/config.json"
    pooling: Json = json.loads(pooling_file.read_text()) if pooling_file.is_file() else {}
    embeds = pooling or architecture.endswith("MaskedLM")
    model = (AutoModel if embeds else getattr(transformers, architecture)).from_pretrained(folder, dtype=torch.float32)
    rows = []
    for prompt in prompts:
        with torch.no_grad():
            result = model(torch.tensor([prompt]))
        if pooling.get("pooling_mode_lasttoken") or pooling.get("pooling_mode_cls_token"):
            rows.append(result.last_hidden_state[0, -1 if pooling.get("pooling_mode_lasttoken") else 0])
        elif embeds:
            rows.append(result.last_hidden_state[0].mean(0))
        elif architecture.endswith("SequenceClassification"):
            rows.append(result.logits[0])
        else:
            rows.append(result.logits[0, -1, answers if "qwen3-reranker" in str(folder).lower() else ...].softmax(0))
    return [row.tolist() for row in rows]


def main() -> None:
    folder, texts = Path(sys.argv[1]), sys.argv[2:]
    tokenizer = AutoTokenizer.from_pretrained(folder)
    ids = [tokenizer(text).input_ids for text in texts]
    print(json.dumps({"ids": ids, "outputs": outputs(folder, ids, tokenizer.convert_tokens_to_ids(["yes", "no"]))}))


if __name__ == "__main__":
    main()
