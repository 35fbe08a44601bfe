import fine_tuning
import numpy as np
import pytest
import sentiment
import torch
import transformers
from architectures import SIZES, TEXT, TOKENS, build
from support import op_types, run
from torch_support import feeds_for

import oxtrace


def assert_classifies_as_torch(g, model, feeds):
    label, score = run(g, **feeds)
    with torch.no_grad():
        expected = (
            model(**{name: torch.tensor(feed) for name, feed in feeds.items()}).logits.softmax(-1).max(-1)
        )
    assert label.tolist() == [model.config.id2label[index] for index in expected.indices.tolist()]
    np.testing.assert_allclose(score, expected.values, atol=1e-4)
    return label.tolist()


def test_sentiment_with_random_weights():
    model = build("DistilBertForSequenceClassification", TEXT | {"hidden_dim": 48, "initializer_range": 0.3})
    g = sentiment.build(model)
    assert g.state_dict().keys() == model.state_dict().keys() and "If" not in op_types(g)
    for sizes in SIZES:
        assert_classifies_as_torch(g, model, feeds_for(TOKENS, sizes))


@pytest.mark.models
def test_sentiment_with_pretrained_weights():
    model = transformers.AutoModelForSequenceClassification.from_pretrained(sentiment.MODEL)
    tokenizer = transformers.AutoTokenizer.from_pretrained(sentiment.MODEL)
    g = sentiment.build(model)
    for cases in (
        {"A delight from start to finish.": "POSITIVE", "Dull.": "NEGATIVE"},
        {"I love it": "POSITIVE"},
    ):
        tokens = tokenizer(list(cases), padding=True, return_tensors="np")
        assert assert_classifies_as_torch(g, model, {name: tokens[name] for name in TOKENS}) == [
            *cases.values()
        ]


def test_fine_tuning(tmp_path):
    g = fine_tuning.build()
    assert fine_tuning.accuracy(g) < 0.7
    fine_tuning.fine_tune(g)
    g.save(tmp_path / "rings.onnx")
    assert fine_tuning.accuracy(oxtrace.load(tmp_path / "rings.onnx")) > 0.95
    assert (g.state_dict()["backbone.1.running_var"] == 1).all()
