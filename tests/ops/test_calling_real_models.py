"""ONNX's own test cases and bundled models, and published ones: loaded, saved, called and run."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from models import node_cases, wrapped
from remote_runtime import local_session
from support import checked, session

import oxtrace

BUNDLED = Path(onnx.__file__).parent / "backend/test/data"
RANDOM = ("Random", "Bernoulli", "Multinomial")


def default_opset(model):
    return next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), 21)


def plain(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def results_if_it_runs(model, feeds):
    try:
        return session(model).run(None, feeds)
    except Exception:
        return None


def assert_same(ours, theirs):
    if isinstance(theirs, list):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    elif isinstance(theirs, np.ndarray) and theirs.dtype.kind == "f":
        np.testing.assert_allclose(
            ours, theirs, rtol=max(1e-5, np.finfo(theirs.dtype).resolution * 2), atol=1e-6, strict=True
        )
    else:
        np.testing.assert_array_equal(ours, theirs, strict=True)


def call_and_compare(model, feeds, truth=None):
    """Whether onnxruntime could judge. `truth` stands in for what it makes of the original."""
    loaded = oxtrace.load(model)
    assert loaded.to_proto() == model
    g = wrapped(loaded, max(default_opset(model), 7))
    data = g.to_bytes()
    is_random = any(node.op_type.startswith(RANDOM) for node in model.graph.node)
    if is_random or (expected := results_if_it_runs(model, feeds)) is None:
        return False
    results = session(data).run(None, feeds)
    assert_same(results, truth or expected)
    for tensor, result in zip(g.outputs.values(), results, strict=True):
        if isinstance(result, np.ndarray) and tensor.shape is not None:
            assert all(d == n for d, n in zip(tensor.shape, result.shape, strict=True) if isinstance(d, int))
    return True


def test_operator_cases():
    failures, compared = {}, 0
    for case in node_cases():
        inputs = (np.asarray(v) if isinstance(v, np.generic) else plain(v) for v in case.data_sets[0][0])
        feeds = dict(zip((value.name for value in case.model.graph.input), inputs, strict=False))
        try:
            is_misread = (
                "pool" in case.name and "dilations_same" in case.name
            )  # onnxruntime pads these wrongly
            compared += call_and_compare(
                case.model, feeds, list(case.data_sets[0][1]) if is_misread else None
            )
        except Exception as error:
            failures[case.name] = str(error)[:300]
    assert failures == {}
    assert compared > 1000


def test_bundled_small_models():
    compared = 0
    for path in sorted(BUNDLED.glob("simple/*/model.onnx")):
        model, files = onnx.load(path), sorted(path.parent.glob("test_data_set_0/input_*.pb"))
        pairs = zip(model.graph.input, files, strict=False)
        compared += call_and_compare(
            model, {value.name: plain(onnx.load_tensor(file)) for value, file in pairs}
        )
    assert compared > 15


@pytest.mark.parametrize("path", sorted(BUNDLED.glob("light/*.onnx")), ids=lambda path: path.stem)
def test_bundled_networks(path):
    loaded = oxtrace.load(path)
    assert loaded.to_bytes() == path.read_bytes()
    g = wrapped(loaded)
    checked(g)
    assert [tensor.shape for tensor in g.outputs.values()] == [
        tensor.shape for tensor in loaded.outputs.values()
    ]
    if "squeezenet" in path.name or "shufflenet" in path.name:  # the others take long to run
        ((name, tensor),) = loaded.inputs.items()
        feeds = {name: np.random.default_rng(0).random(tensor.shape, np.float32)}
        assert_same(session(g).run(None, feeds), session(path).run(None, feeds))


def download(repository, file):
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repository, file))


@pytest.mark.models
def test_a_piper_voice(tmp_path):
    path = download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    voice = oxtrace.load(path)
    assert voice.to_bytes() == path.read_bytes()
    wrapped(voice).save(tmp_path / "voice.onnx")
    onnx.checker.check_model(tmp_path / "voice.onnx", full_check=True)
    # With both scales of noise at 0 it is deterministic.
    feeds = {
        "input": np.arange(1, 30)[None],
        "input_lengths": np.array([29]),
        "scales": np.array([0, 1, 0], np.float32),
    }
    (ours,), (theirs,) = (session(file).run(None, feeds) for file in (tmp_path / "voice.onnx", path))
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.models
def test_kokoro(tmp_path):
    path = download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
    kokoro = oxtrace.load(path)
    assert kokoro.to_bytes() == path.read_bytes()
    wrapped(kokoro).save(tmp_path / "kokoro.onnx")
    style = np.random.default_rng(0).normal(0, 0.1, (1, 256)).astype(np.float32)
    feeds = {"input_ids": np.array([[0, 50, 83, 54, 57, 0]]), "style": style, "speed": np.ones(1, np.float32)}
    # Its vocoder blows up rounding errors, so that even the optimizer changes the original's result.
    ours, theirs = (
        local_session(file, optimizes=False).run(None, feeds) for file in (tmp_path / "kokoro.onnx", path)
    )
    np.testing.assert_array_equal(ours, theirs)
    onnx.checker.check_model(tmp_path / "kokoro.onnx", full_check=True)


@pytest.mark.models
def test_the_sentence_embedder_example():
    import sentence_embedder

    sentence_embedder.main()


def test_the_ensemble_example():
    import ensemble

    ensemble.main()


def test_the_text_pipeline_example():
    import text_pipeline

    text_pipeline.main()
