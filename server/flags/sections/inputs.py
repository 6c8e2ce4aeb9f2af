"""Embeddings and images."""

from dataclasses import dataclass

from slotwise.server.flags.spec import one_of, option, switch


# fmt: off
@dataclass(frozen=True)
class InputFlags:
    """Embeddings and images"""

    mmproj: str = option("-mm --mmproj FILE", str, "", "the projector that lets the model see images", "MMPROJ")
    embeddings: bool = switch("--embedding --embeddings", False, "serve embeddings", "EMBEDDINGS")
    reranking: bool = switch("--rerank --reranking", False, "serve reranking", "RERANKING")
    pooling: str = option("--pooling TYPE", one_of("none", "mean", "cls", "last", "rank"), "",
        "none, mean, cls, last or rank (default: the model's)", "POOLING")
