import base64

import numpy as np
import pytest

from tests.e2e.process import Server

ROUTE = "/v1/embeddings"

# From transformers in float32: the first numbers of each normalised mean, and the cross-encoder's logits.
EMBEDDINGS = {
    "The cat sits on the mat.": [0.1342, -0.0329, -0.0248, 0.0414, -0.0363, 0.0418, 0.0312, 0.0372],
    "Naïve café owners in Zürich pay $1,234.50 — don't they?": [
        0.0405,
        0.0496,
        0.0781,
        0.0123,
        0.0403,
        -0.0377,
        0.0912,
        -0.0311,
    ],
    "你好世界 🦙 unaffable": [-0.0117, 0.14, 0.0269, 0.016, 0.0732, -0.0032, 0.0641, -0.0268],
}
QUERY = "How many people live in Berlin?"
SCORES = {
    "Berlin is well known for its museums.": -4.320,
    "About 3.7 million people live in Berlin.": 10.383,
    "A python is a large snake.": -11.167,
    "The population of Hamburg is 1.9 million.": -0.913,
}


@pytest.fixture(scope="module")
def embedder():
    with Server("-hf", "sentence-transformers/all-MiniLM-L6-v2:f16", "-t", 1, "-a", "mini") as running:
        yield running


@pytest.fixture(scope="module")
def ranker():
    with Server("-hf", "cross-encoder/ms-marco-MiniLM-L6-v2:f16", "-t", 1) as running:
        yield running


def vectors(server, inputs, **fields):
    return np.array([item["embedding"] for item in server.post(ROUTE, input=inputs, **fields)["data"]])


def test_minilm_matches_transformers(embedder):
    reply = embedder.post(ROUTE, input=list(EMBEDDINGS))
    for index, (item, expected) in enumerate(zip(reply.pop("data"), EMBEDDINGS.values(), strict=True)):
        assert item.pop("embedding")[:8] == pytest.approx(expected, abs=1e-3)
        assert item == {"index": index, "object": "embedding"}
    assert reply == {"model": "mini", "object": "list", "usage": {"prompt_tokens": 39, "total_tokens": 39}}


def test_base64_and_float_in_a_batch_and_alone_are_equal_unit_vectors(embedder):
    texts = [f"{number} " + "word " * (number % 5) for number in range(300)]
    batch = vectors(embedder, texts)
    assert np.linalg.norm(batch, axis=1) == pytest.approx(1, abs=1e-5)
    for index in (0, 131, 299):
        (alone,) = vectors(embedder, texts[index])
        assert alone == pytest.approx(batch[index], abs=1e-3)
        (packed,) = vectors(embedder, texts[index], encoding_format="base64")
        assert np.array_equal(np.frombuffer(base64.b64decode(packed), "<f4"), alone.astype(np.float32))
    client = embedder.openai.embeddings.create(model="mine", input=texts[:2])
    assert client.model == "mini" and client.data[1].embedding == pytest.approx(batch[1], abs=1e-3)


def test_every_shape_of_input_and_the_native_routes(embedder):
    (expected,) = vectors(embedder, "a b")
    pieces = {"content": [{"type": "text", "text": "a "}, {"type": "text", "text": "b"}]}
    for shape in ([101, 1037, 1038, 102], [[101, 1037, 1038, 102]], {"prompt_string": "a b"}, pieces):
        assert vectors(embedder, shape)[0] == pytest.approx(expected, abs=1e-6)
    for route in ("/embedding", "/embeddings", ROUTE):
        assert embedder.post(route, content="a b") == [{"index": 0, "embedding": [pytest.approx(expected, abs=1e-6)]}]


def test_norms_and_dimensions(embedder):
    (raw,) = vectors(embedder, "a", embd_normalize=-1)
    for norm, divisor in ((0, np.abs(raw).max() / 32760), (1, np.abs(raw).sum()), (10**6, np.abs(raw).max())):
        assert vectors(embedder, "a", embd_normalize=norm)[0] == pytest.approx(raw / divisor, rel=1e-4)
    assert vectors(embedder, "a", dimensions=5)[0] == pytest.approx(raw[:5] / np.linalg.norm(raw[:5]), rel=1e-4)


def test_an_input_may_fill_the_window_and_one_past_it_is_named(embedder):
    assert embedder.post(ROUTE, input=["b", "a " * 510])["usage"]["prompt_tokens"] == 515
    error = embedder.refusal(ROUTE, input=["b", "a " * 511])
    assert error["message"].startswith("input 1: ") and (error["n_prompt_tokens"], error["n_ctx"]) == (513, 512)


def test_a_long_input_is_cut_between_its_markers_when_asked(embedder):
    long = "cat " * 510 + "dog " * 510
    start, end, short = vectors(embedder, ["cat " * 510, "dog " * 510, "cat " * 8])
    for fields, expected in [
        ({"truncate": True}, start),
        ({"truncation": True, "truncation_direction": "Left"}, end),
        ({"truncate": "START"}, end),
        ({"truncate_prompt_tokens": -1}, start),
        ({"truncate_prompt_tokens": 10}, short),
    ]:
        assert vectors(embedder, long, **fields)[0] == pytest.approx(expected, abs=1e-5)
    assert embedder.post(ROUTE, input=["a", "cat " * 500_000], truncate=True)["usage"]["prompt_tokens"] == 515
    assert embedder.refusal(ROUTE, input=long, truncate="NONE")["n_ctx"] == 512
    assert "no room" in embedder.refusal(ROUTE, input=long, truncate_prompt_tokens=2)["message"]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ({}, '"input" or "content"'),
        ({"input": []}, "at least 1"),
        ({"input": [""] * 20_000}, "at most 16384"),
        ({"input": ["a", []]}, "input 1: it is empty"),
        ({"input": [[1], [-1]]}, "input 1: prompt: token -1"),
        ({"input": [2**40]}, "not in the vocabulary"),
        ({"input": [1.5]}, "input"),
        ({"input": "a", "dimensions": 385}, "only 384"),
        ({"input": "a", "encoding_format": "hex"}, "encoding_format"),
        ({"input": {"prompt_string": "a", "multimodal_data": ["x"]}}, "0 <__media__> for 1"),
    ],
)
def test_bad_inputs(embedder, body, expected):
    assert expected in embedder.refusal(ROUTE, **body)["message"]


def test_the_cross_encoder_matches_transformers(ranker):
    reply = ranker.post("/v1/rerank", query=QUERY, documents=list(SCORES), model="m")
    scores = list(SCORES.values())
    results = [{"index": index, "relevance_score": pytest.approx(scores[index], abs=0.02)} for index in (1, 3, 0, 2)]
    usage = {"prompt_tokens": 75, "total_tokens": 75}
    assert reply.pop("model").startswith("cross-encoder/ms-marco-MiniLM-L6-v2")
    assert reply == {"object": "list", "usage": usage, "results": results}


def test_rerank_shapes_and_refusals(ranker):
    documents = list(SCORES)
    best = pytest.approx(SCORES[documents[1]], abs=0.02)
    for route in ("/rerank", "/reranking", "/v1/reranking"):
        reply = ranker.post(route, query={"text": [QUERY[:3], QUERY[3:]]}, texts=documents, top_n=1, return_text=True)
        assert reply == [{"index": 1, "score": best, "text": documents[1]}]
    reply = ranker.post("/rerank", query=QUERY, documents=documents, top_n=9, return_documents=True)
    assert len(reply["results"]) == 4 and reply["results"][0]["document"] == {"text": documents[1]}
    for body, expected in [
        ({"documents": ["a", "a " * 600]}, "document 1, with the query"),
        ({"documents": ["a"], "top_n": -1}, "top_n"),
        ({"documents": [{"video": "a"}]}, "video"),
        ({}, '"documents" or "texts"'),
    ]:
        assert expected in ranker.refusal("/rerank", query="q", **body)["message"]


def test_a_long_pair_is_cut_when_asked_and_on_coheres_route(ranker):
    def scored(route="/v1/rerank", query="who", document="cat " * 700, **fields):
        reply = ranker.post(route, query=query, documents=[document], **fields)
        return reply["usage"]["prompt_tokens"], round(reply["results"][0]["relevance_score"], 3)

    assert scored(truncate=True) == scored("/v2/rerank") == scored(document="cat " * 508)
    assert (
        scored("/v2/rerank", max_tokens_per_doc=9) == scored(truncate_prompt_tokens=13) == scored(document="cat " * 9)
    )
    assert scored(query="who " * 700, truncation=True) == scored(query="who " * 255, document="cat " * 254)
    assert scored(query="who " * 700, document="cat", truncate=True) == scored(query="who " * 508, document="cat")
    assert ranker.post("/v2/rerank", query="q", documents=[])["results"] == []
    assert ranker.post("/rerank", query="q", texts=[]) == []


def test_each_server_refuses_what_it_does_not_serve(embedder, ranker, tiny_model_path):
    assert "--reranking" in embedder.refusal("/rerank", 501, query="a", documents=["b"])["message"]
    assert "/v1/rerank" in ranker.refusal(ROUTE, 501, input="a")["message"]
    with Server("-m", tiny_model_path, "-t", 1) as writer:
        assert "--embeddings" in writer.refusal(ROUTE, 501, input="a")["message"]


def test_each_pooling_of_a_causal_model_follows_from_its_rows(tiny_model_path):
    """The inputs share a prefix, pass one batch, and together pass the pool."""
    texts = ["shared prefix, " * 9 + str(number) * (number + 100) for number in range(3)]
    flags = ["-m", tiny_model_path, "-t", 1, "-c", 256, "-ub", 64, "--embeddings", "--embd-normalize", -1]
    with Server(*flags, "--pooling", "none") as server:
        rows = [np.array(item["embedding"]) for item in server.post("/embeddings", input=texts)]
        assert [len(each) for each in rows] == [len(text) for text in texts]
        assert "/embeddings" in server.refusal(ROUTE, input="a")["message"]
    for pooling, pool in {"mean": lambda r: r.mean(axis=0), "cls": lambda r: r[0], "last": lambda r: r[-1]}.items():
        with Server(*flags, "--pooling", pooling) as server:
            for _ in ("cold", "warm"):
                assert vectors(server, texts) == pytest.approx(np.array([pool(each) for each in rows]), abs=0.03)
