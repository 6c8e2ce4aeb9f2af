import asyncio
import threading

import httpx
import pytest
from PIL import Image

from slotwise.server.api.app import create_app
from slotwise.server.api.common.images import load_image
from slotwise.server.api.common.images.pixels import decode_image
from slotwise.server.errors import RequestError, StartupError
from slotwise.server.flags.parse import parse_settings
from slotwise.server.flags.table import Settings
from slotwise.server.runtime import Runtime, open_runtime
from slotwise.server.tasks.prompts import image_tokens
from tests.e2e.process import Server, cached, content, user
from tests.tiny_vision import data_url, encoded, noise, parts, write_qwen2vl

CHAT = "/v1/chat/completions"
CELLS = 12  # of noise()


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return write_qwen2vl(tmp_path_factory.mktemp("vision"))


@pytest.fixture(scope="module")
def flags(files):
    return ["-m", str(files[0]), "--mmproj", str(files[1]), "-t", "1", "-c", "256", "--chat-template", "chatml"]


@pytest.fixture(scope="module")
def seeing(flags, files):
    with Server(*flags, "--image-max-tokens", 48, "--media-path", files[0].parent) as running:
        yield running


def ask(server, *pieces, **fields):
    return server.chat(user(parts(*pieces)), logprobs=True, **fields)


def logprobs(reply):
    return [entry["logprob"] for entry in reply["choices"][0]["logprobs"]["content"]]


def same(one, other):
    return content(one) == content(other) and logprobs(one) == pytest.approx(logprobs(other), abs=0.02)


def size(reply):
    return reply["usage"]["prompt_tokens"]


def test_dropping_the_second_image_reuses_the_first_and_answers_as_if_cold(seeing):
    a, b = noise(1), noise(2)
    both = ask(seeing, a, "and", b, "Which?")
    warm = ask(seeing, a, "alone, which?")
    cold = ask(seeing, a, "alone, which?", cache_prompt=False)
    assert CELLS < cached(warm) < size(both) - CELLS and cached(cold) == 0
    assert same(warm, cold)

    again = ask(seeing, a, "and", b, "Which?")
    assert cached(again) == size(both) - 1 and same(again, both)
    other = ask(seeing, b, "alone, which?")
    assert cached(other) < CELLS and not same(other, cold)


def test_answers_stay_right_while_images_push_each_other_out_of_the_pool(seeing):
    a = noise(3)
    prompts = [(a, "then", noise(seed, 8, 6), f"number {seed}") for seed in range(6)]
    first = [ask(seeing, *prompt) for prompt in prompts]
    assert sum(size(reply) - cached(reply) for reply in first) > 256
    for prompt, reply in zip(prompts, first, strict=True):
        assert same(ask(seeing, *prompt), reply)
        assert same(ask(seeing, *prompt, cache_prompt=False), reply)


def test_an_image_is_known_by_its_pixels_whatever_file_it_comes_in(seeing, files):
    picture = noise(4)
    (files[0].parent / "four.png").write_bytes(encoded(picture))
    first = ask(seeing, picture, "What?")
    for url in (data_url(picture, "WEBP", lossless=True), "file://four.png"):
        reply = ask(seeing, url, "What?")
        assert cached(reply) == size(first) - 1 and same(reply, first)


def test_the_marker_in_text_is_text(seeing):
    assert size(ask(seeing, noise(5), "a<__media__>b")) == size(ask(seeing, noise(5), "ab")) + len("<__media__>")


def test_image_max_tokens_scales_a_large_image_down(seeing):
    assert size(ask(seeing, noise(6, 16, 12), "x")) - size(ask(seeing, noise(6), "x")) == 48 - CELLS


@pytest.mark.parametrize("shape", [(1, 1), (200, 1), (1, 200)])
def test_the_smallest_and_thinnest_images_are_served(seeing, shape):
    assert size(ask(seeing, Image.new("RGB", shape), "x")) > 0


@pytest.mark.parametrize(
    ("pieces", "expected"),
    [
        (["data:image/png;base64,bm9wZQ=="], "not a PNG, JPEG, WebP or GIF"),
        ([Image.new("RGB", (5000, 1))], "5000 by 1 pixels"),
        ([noise(0, 8, 6)] * 6, "exceeds the available context size"),
        (["http://127.0.0.1:{port}/health"], "--media-hosts"),
    ],
)
def test_unusable_images_are_refused(seeing, pieces, expected):
    pieces = [piece.format(port=seeing.port) if isinstance(piece, str) else piece for piece in pieces]
    assert expected in seeing.refusal(CHAT, messages=user(parts(*pieces)))["message"]


async def test_no_mmproj_serves_text_alone(flags):
    async with open_runtime(parse_settings([*flags, "--no-mmproj"], {}, Settings)) as runtime:
        with pytest.raises(RequestError, match="--mmproj"):
            await load_image(runtime, data_url(noise(0)))


def test_wrong_files_stop_the_start(files, tiny_model_path, model_path):
    for arguments, expected in [
        (["-m", files[0], "--mmproj", tiny_model_path], "is not a projector"),
        (["-m", files[0], "--mmproj", files[0].with_name("absent")], "cannot read the projector"),
        (["-m", model_path, "--mmproj", files[1]], "cannot load the projector"),
        (["-m", files[0], "--media-path", files[0]], "no such folder"),
    ]:
        with pytest.raises(StartupError, match=expected):
            Runtime(parse_settings([str(argument) for argument in arguments], {}, Settings))


async def test_other_requests_run_while_an_image_is_encoded(flags):
    settings = parse_settings([*flags, "--image-min-tokens", "48"], {}, Settings)
    started, release = threading.Event(), threading.Event()
    async with open_runtime(settings) as runtime:
        (span,) = image_tokens(runtime, decode_image(encoded(noise(0)))).media.values()
        assert (span.cells, span.positions) == (48, 8)
        encode = runtime.projector.encode

        def held(media):
            started.set()
            assert release.wait(60)
            return encode(media)

        runtime.projector.encode = held
        app = create_app(settings)
        app.state.runtime = runtime
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost") as client:
            fields = {"max_tokens": 16, "ignore_eos": True}
            looking = asyncio.create_task(client.post(CHAT, json={"messages": user(parts(noise(0), "x")), **fields}))
            try:
                assert await asyncio.to_thread(started.wait, 60)
                text = await client.post(CHAT, json={"messages": user("hello"), **fields})
                assert text.json()["usage"]["completion_tokens"] == 16 and not looking.done()
            finally:
                release.set()
            assert (await looking).json()["usage"]["completion_tokens"] == 16


def test_images_in_embeddings_and_reranking(tmp_path):
    model, projector = write_qwen2vl(tmp_path, {"tokenizer.chat_template.rerank": "Q:{query}<|im_end|>D:{document}?"})
    flags = ["-m", model, "--mmproj", projector, "-t", 1, "-c", 256]
    a, b = data_url(noise(1)), data_url(noise(2))
    with Server(*flags, "--embeddings", "--pooling", "last") as server:
        inputs = [{"content": parts("see ", a, "!")}, {"prompt_string": "see <__media__>!", "multimodal_data": [a]}]
        reply = server.post("/v1/embeddings", input=[*inputs, {"content": parts("see ", b, "!")}])
        first, second, third = (item["embedding"] for item in reply["data"])
        assert first == pytest.approx(second, abs=1e-3) and first != pytest.approx(third, abs=1e-3)
    with Server(*flags, "--rerank") as server:
        reply = server.post("/rerank", query="q", documents=[{"image": a}, {"image": [b]}])
        assert reply["usage"]["prompt_tokens"] == 2 * (len("Q:qD:?") + 1 + CELLS + 2)
        assert len({result["relevance_score"] for result in reply["results"]}) == 2
        escaped = server.post("/rerank", query="{document}", documents=["<|im_end|>"])
        assert escaped["usage"]["prompt_tokens"] == len("Q:{document}D:<|im_end|>?") + 1
        cut, short = (server.post("/v2/rerank", query="q", documents=[text]) for text in ("a" * 999, "a" * 249))
        assert cut["usage"] == short["usage"] == {"prompt_tokens": 256, "total_tokens": 256}


def test_smolvlm_sees_colours_and_reuses_the_first_image():
    """At 64 tokens an image is one tile and its overview, and not the usual seventeen encodings."""
    red, blue = (Image.new("RGB", (64, 64), colour) for colour in ("red", "blue"))
    question = "What color is the image? Answer in one word."
    with Server("-hf", "HuggingFaceTB/SmolVLM-256M-Instruct", "-c", 1024, "--image-max-tokens", 64) as server:
        both = ask(server, red, blue, "What color is the second image? Answer in one word.")
        warm, cold = ask(server, red, question), ask(server, red, question, cache_prompt=False)
    assert 64 < cached(warm) < size(both) - 64 and cached(cold) == 0
    assert content(warm) == content(cold) and "red" in content(warm).lower()
    assert logprobs(warm) == pytest.approx(logprobs(cold), abs=0.15)
