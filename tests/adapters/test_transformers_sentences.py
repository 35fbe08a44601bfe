"""Checkpoints of sentence-transformers, whose pooling and later steps are part of the model."""

import json

import numpy as np
import pytest
import safetensors.torch
import torch
from small_transformers import SMALL, small

import oxtrace
from oxtrace.transformers import ExportWarning, export, trace

pytestmark = pytest.mark.onnxruntime

IDS = np.array([[5, 6, 7, 8], [0, 0, 9, 3], [4, 2, 1, 0]])
FEEDS = {"input_ids": IDS, "attention_mask": (IDS > 0).astype(np.int64)}
POOLED = {  # of one sentence's real tokens
    "cls": lambda x: x[0],
    "max": lambda x: x.max(0),
    "mean": lambda x: x.mean(0),
    "mean_sqrt_len_tokens": lambda x: x.sum(0) / len(x) ** 0.5,
    "weightedmean": lambda x: np.average(x, 0, np.arange(len(x)) + 1),
    "lasttoken": lambda x: x[-1],
}


def save(folder, **steps):
    """As all-mpnet-base-v2 is: its config names a head that it lacks, and it may lack a pooler."""
    model = small("MPNetForMaskedLM", SMALL, num_hidden_layers=1)
    model.save_pretrained(folder, state_dict=model.mpnet.state_dict())
    listed = [{"path": "", "type": "sentence_transformers.models.Transformer"}]
    for kind, settings in steps.items():
        listed.append({"path": kind, "type": f"sentence_transformers.models.{kind}"})
        if settings is not None:
            (folder / kind).mkdir()
            (folder / kind / "config.json").write_text(json.dumps(settings))
    (folder / "modules.json").write_text(json.dumps(listed))
    with torch.no_grad():
        states = model.mpnet(**{name: torch.tensor(x) for name, x in FEEDS.items()})[0].numpy()
    return [x[ids > 0] for x, ids in zip(states, IDS, strict=True)]


def test_each_pooling_ignores_padding_on_either_side(tmp_path):
    modes = sorted(POOLED)
    sentences = save(tmp_path, Pooling={"pooling_mode": modes})
    results = trace(tmp_path).run(FEEDS)
    assert list(results) == ["last_hidden_state", "sentence_embedding"]
    expected = [np.concatenate([POOLED[mode](x) for mode in modes]) for x in sentences]
    np.testing.assert_allclose(results["sentence_embedding"], expected, atol=1e-5)


def test_an_older_config_with_a_layer_and_a_norm(tmp_path):
    flags = {
        "pooling_mode_mean_tokens": True,
        "pooling_mode_max_tokens": False,
        "pooling_mode_cls_token": True,
    }
    dense = {"in_features": 64, "out_features": 3, "activation_function": "torch.nn.modules.activation.Tanh"}
    sentences = save(tmp_path, Pooling=flags, Dense=dense, Normalize=None)
    weight, bias = np.random.default_rng(0).normal(0, 0.1, (3, 64)), np.array([0.1, 0.2, 0.3])
    weights = {"linear.weight": torch.tensor(weight), "linear.bias": torch.tensor(bias)}
    safetensors.torch.save_file(weights, tmp_path / "Dense/model.safetensors")
    export(tmp_path, tmp_path / "out")
    expected = np.tanh([weight @ np.concatenate([x[0], x.mean(0)]) + bias for x in sentences])
    np.testing.assert_allclose(
        oxtrace.load(tmp_path / "out/model.onnx").run(FEEDS)["sentence_embedding"],
        expected / np.linalg.norm(expected, axis=1, keepdims=True),
        atol=1e-5,
    )


@pytest.mark.parametrize(
    "steps, reason",
    [
        ({"Pooling": {"include_prompt": False}}, "include_prompt=False"),
        ({"Pooling": {}, "LSTM": {}}, "Transformer, Pooling, LSTM"),
    ],
)
def test_a_step_that_is_not_rebuilt_leaves_no_embedding_and_says_so(steps, reason, tmp_path):
    save(tmp_path, **steps)
    with pytest.warns(ExportWarning, match=f"no output 'sentence_embedding'.*{reason}"):
        export(tmp_path, tmp_path / "out")
    assert list(oxtrace.load(tmp_path / "out/model.onnx").outputs) == ["last_hidden_state"]


def test_the_saved_settings_of_the_whole_model(tmp_path):
    sentences = save(tmp_path, Pooling={})
    (tmp_path / "config_sentence_transformers.json").write_text('{"truncate_dim": 5}')
    expected = [x.mean(0)[:5] for x in sentences]
    np.testing.assert_allclose(trace(tmp_path).run(FEEDS)["sentence_embedding"], expected, atol=1e-5)
    (tmp_path / "sentence_bert_config.json").write_text('{"config_args": {"hidden_act": "relu"}}')
    with pytest.warns(ExportWarning, match="no output 'sentence_embedding'.*overrides hidden_act"):
        export(tmp_path, tmp_path / "out")


def test_the_body_of_a_masked_language_model_needs_no_pooler(tmp_path):
    small("RobertaForMaskedLM", SMALL, num_hidden_layers=1).save_pretrained(tmp_path)
    assert list(trace(tmp_path, model_class="AutoModel").outputs) == ["last_hidden_state"]
