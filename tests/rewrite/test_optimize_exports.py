"""`optimize` on what torch's exporters write, and on published models."""

import numpy as np
import onnx
import pytest
from architectures import ARCHITECTURES, SIZES
from exports import exported
from rewriting import assert_equivalent, assert_same, start
from test_calling_real_models import download
from torch_support import feeds_for

import oxtrace

SLOW = pytest.mark.models  # they download nothing, but an export takes seconds
LEGACY = "bert gpt2 t5 vit swin whisper wav2vec2 mobilenet_v2 deberta_v2 qwen3 gpt_neox bloom lstm clip"
DYNAMO = "llama bert gpt2 vit whisper"


@pytest.mark.parametrize(
    ("name", "exporter", "share_left"),
    [
        ("llama", "legacy", 0.35),
        *(pytest.param(name, "legacy", 0.5, marks=SLOW) for name in LEGACY.split()),
        *(pytest.param(name, "dynamo", 0.9, marks=SLOW) for name in DYNAMO.split()),
    ],
)
def test_an_export(name, exporter, share_left):
    function, inputs = ARCHITECTURES[name]()
    model = exported(function, inputs, exporter)
    g = oxtrace.load(model).optimize()
    all_feeds = [{key: feeds_for(inputs, sizes)[key] for key in g.inputs} for sizes in SIZES]
    assert_equivalent(model, g, all_feeds, 1e-5)
    assert len(g.nodes) <= share_left * len(model.graph.node)


IDS = np.array([[101, 1996, 4937, 2938, 102, 0], [101, 1037, 3899, 2743, 2185, 102]])
PUBLISHED = {
    "minilm": (
        ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
        {"input_ids": IDS, "attention_mask": np.sign(IDS), "token_type_ids": 0 * IDS},
    ),
    "piper": (
        ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
        {"input": np.arange(1, 30)[None], "input_lengths": np.array([29]), "scales": np.float32([0, 1, 0])},
    ),
    "kokoro": (
        ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
        {
            "input_ids": np.array([[0, 50, 83, 54, 57, 0]]),
            "style": np.random.default_rng(0).normal(0, 0.1, (1, 256)).astype(np.float32),
            "speed": np.ones(1, np.float32),
        },
    ),
}


def after_the_phase(graphs, feeds):
    """Kokoro takes the sine of thousands of radians and then divides by it, so any rounding shows.

    This compares the angles, and gives the models of the rest, with feeds that hold the source's sine.
    """
    sine = "/decoder/decoder/generator/m_source/l_sin_gen/Sin_output_0"
    parts = (g.extract([g.values[sine].producer.inputs[0], sine]) for g in graphs)
    ours, theirs = (start(part.to_bytes()).run(None, feeds) for part in parts)
    assert_same(ours[0], theirs[0], 1e-4)
    return [g.extract(list(g.outputs), [sine]).to_bytes() for g in graphs], feeds | {sine: theirs[1]}


@pytest.mark.models
@pytest.mark.parametrize("name", PUBLISHED)
def test_a_published_model(name, tmp_path):
    place, feeds = PUBLISHED[name]
    source = oxtrace.load(path := download(*place))
    g = source.optimize()
    g.save(saved := tmp_path / "optimized.onnx")
    onnx.checker.check_model(saved, full_check=True)
    models = [saved.read_bytes(), path.read_bytes()]
    if name == "kokoro":
        models, feeds = after_the_phase([oxtrace.load(saved), source], feeds)
    assert_same(*(start(model).run(None, feeds) for model in models), 1e-3)
    assert len(g.nodes) < len(source.nodes) and saved.stat().st_size < 1.01 * path.stat().st_size
