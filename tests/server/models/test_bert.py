"""What a BERT checkpoint's small files decide. The weights are judged by tests/e2e/test_embeddings.py."""

import json

import pytest

from slotwise.server.models.importer import SECOND_SEGMENT_KEY
from slotwise.server.models.importer.architectures import open_model
from tests.server.models.samples import SPACE, refusal, write_json

PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "a", "##b"]


def describe(folder, modules=(), pooling=None, lowercase=True, **changes):
    sizes = ("num_hidden_layers", "hidden_size", "intermediate_size", "max_position_embeddings", "num_attention_heads")
    config = {"architectures": ["BertModel"], "vocab_size": len(PIECES)} | dict.fromkeys(sizes, 2) | changes
    frame = [{"SpecialToken": {"id": "[CLS]"}}, {"Sequence": {}}, {"SpecialToken": {"id": "[SEP]"}}]
    tokenizer = {
        "added_tokens": [{"id": index, "content": text, "special": True} for index, text in enumerate(PIECES[:4])],
        "normalizer": {"type": "BertNormalizer", "lowercase": lowercase},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "TemplateProcessing", "single": frame},
        "model": {"unk_token": "[UNK]", "vocab": {text: index for index, text in enumerate(PIECES)}},
    }
    write_json(folder / "config.json", config)
    write_json(folder / "tokenizer.json", tokenizer)
    listed = [{"type": f"sentence_transformers.models.{kind}", "path": f"1_{kind}"} for kind in modules]
    (folder / "modules.json").write_text(json.dumps(listed))
    (folder / "1_Pooling").mkdir(exist_ok=True)
    write_json(folder / "1_Pooling/config.json", pooling or {})
    return open_model(folder, "tiny").metadata


def test_wordpiece(tmp_path):
    keys = {key.removeprefix("tokenizer.ggml."): value for key, value in describe(tmp_path, lowercase=False).items()}
    assert keys["tokens"] == [*PIECES[:4], SPACE + "a", "b"]
    assert [keys[f"{role}_token_id"] for role in ("unknown", "bos", "eos", "seperator")] == [1, 2, 3, 3]
    assert keys["normalizer.lowercase"] is False and keys["bert.pooling_type"] == 0


@pytest.mark.parametrize(
    ("pooling", "code"),
    [({"pooling_mode_cls_token": True, "include_prompt": True}, 2), ({"pooling_mode": "lasttoken"}, 3)],
)
def test_pooling_in_both_spellings(tmp_path, pooling, code):
    assert describe(tmp_path, ["Pooling", "Normalize"], pooling)["bert.pooling_type"] == code


def test_only_a_classifier_of_pairs_gets_a_second_table(tmp_path):
    classifier = {"architectures": ["BertForSequenceClassification"]}
    keys = describe(tmp_path, **classifier)
    assert (keys[SECOND_SEGMENT_KEY], len(keys["tokenizer.ggml.tokens"]), keys["bert.pooling_type"]) == (6, 12, 4)
    assert SECOND_SEGMENT_KEY not in describe(tmp_path, type_vocab_size=1, **classifier) | describe(tmp_path)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"modules": ["Dense"]}, "Dense module"),
        ({"modules": ["Pooling"], "pooling": {"pooling_mode_max_tokens": True}}, "max_tokens"),
        ({"position_embedding_type": "relative_key"}, "relative_key"),
        ({"hidden_act": "relu"}, "relu"),
    ],
)
def test_what_would_give_other_vectors_is_refused(tmp_path, settings, expected):
    assert expected in refusal(lambda: describe(tmp_path, **settings))
