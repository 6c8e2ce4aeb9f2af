"""Embeddings and images."""

from dataclasses import dataclass

from slotwise.server.flags.spec import comma_list, integer, one_of, option, switch


# fmt: off
@dataclass(frozen=True)
class InputFlags:
    """Embeddings and images"""

    embeddings: bool = switch("--embedding --embeddings", False, "serve embeddings", "EMBEDDINGS")
    reranking: bool = switch("--rerank --reranking", False, "serve reranking", "RERANKING")
    pooling: str = option("--pooling TYPE", one_of("none", "mean", "cls", "last", "rank"), "",
        "none, mean, cls, last or rank (default: the model's)", "POOLING")
    embd_normalize: int = option("--embd-normalize N", integer(-1), 2,
        "how embeddings are scaled: -1 not at all, 0 to the range of int16, otherwise to a p-norm of 1")
    mmproj: str = option("-mm --mmproj FILE", str, "", "the projector that lets the model see images", "MMPROJ")
    mmproj_auto: bool = switch("--mmproj-auto | --no-mmproj --no-mmproj-auto", True,
        "use the projector that comes with the model; --no-mmproj also overrides --mmproj", "MMPROJ_AUTO")
    mmproj_offload: bool = switch("--mmproj-offload | --no-mmproj-offload", True,
        "run the projector on the GPU, if there is one", "MMPROJ_OFFLOAD")
    image_min_tokens: int = option("--image-min-tokens N", integer(-1), -1,
        "fewest tokens for an image, on models of dynamic resolution; -1 is the model's own", "IMAGE_MIN_TOKENS")
    image_max_tokens: int = option("--image-max-tokens N", integer(-1), -1,
        "most tokens for an image, on models of dynamic resolution; -1 is the model's own", "IMAGE_MAX_TOKENS")
    media_path: str = option("--media-path FOLDER", str, "", "the folder that file:// image URLs are relative to")
    media_hosts: tuple[str, ...] = option("--media-hosts HOSTS", comma_list, (),
        "hosts that image URLs may be fetched from, as NAME, NAME:PORT or *.NAME, separated by commas", "MEDIA_HOSTS",
        adds=True)
