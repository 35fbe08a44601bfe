"""The example ports against transformers: small with random weights, and pretrained."""

import decoder
import numpy as np
import pytest
import resnet50
import torch
import transformers
import whisper_encoder
from huggingface_hub import snapshot_download
from support import checked, session

from oxtrace.torch import compare

torch.set_num_threads(1)
PRETRAINED = pytest.param(None, marks=pytest.mark.models, id="pretrained")
SIZES = pytest.mark.parametrize("small", [pytest.param(True, id="small"), PRETRAINED])


def checkpoint(example, kind, config, tmp_path):
    """The folder of the example's pretrained model, or of a random one from the config."""
    if config is None:
        folder = snapshot_download(example.MODEL, allow_patterns=["*.json", "*.safetensors"])
    else:
        torch.manual_seed(0)
        kind(kind.config_class(**config)).save_pretrained(folder := tmp_path, max_shard_size="20KB")
    return folder, kind.from_pretrained(folder, dtype=torch.float32).eval().requires_grad_(False)


def assert_close(result, expected):
    assert result.shape == expected.shape
    assert np.abs(result - expected.numpy()).max() <= 1e-4 * expected.abs().max()


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


@SIZES
def test_resnet(small, tmp_path):
    config = small and {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [2, 1], "num_labels": 5}
    folder, reference = checkpoint(resnet50, transformers.ResNetForImageClassification, config, tmp_path)
    port = resnet50.load(folder)
    runner = session(checked(resnet50.build(port)))
    for x in noise(1, 3, 224, 224), noise(2, 3, 97, 130):
        assert_close(runner.run(None, {"pixel_values": x.numpy()})[0], reference(x).logits)
    report = compare(port, reference, noise(1, 3, 64, 64))
    assert report.ok, report


@SIZES
@pytest.mark.parametrize("opset", [21, 23])
def test_whisper_encoder(small, opset, tmp_path):
    sizes = {"d_model": 12, "encoder_layers": 2, "decoder_layers": 1, "max_source_positions": 10}
    config = small and {**sizes, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16, "init_std": 0.3}
    folder, whole = checkpoint(
        whisper_encoder, transformers.WhisperForConditionalGeneration, config, tmp_path
    )
    g = whisper_encoder.build(whisper_encoder.load(folder), opset)
    runner = session(checked(g))
    for batch in 1, 2:
        x = noise(batch, *g.inputs["input_features"].shape[1:]) / 2
        assert_close(
            runner.run(None, {"input_features": x.numpy()})[0], whole.model.encoder(x).last_hidden_state
        )


@SIZES
@pytest.mark.parametrize("opset", [21, 23])
def test_decoder(small, opset, tmp_path):
    sizes = {"vocab_size": 50, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = small and {**sizes, **heads, "tie_word_embeddings": True, "initializer_range": 0.3}
    folder, reference = checkpoint(decoder, transformers.LlamaForCausalLM, config, tmp_path)
    port = decoder.load(folder)
    g = decoder.build(port, opset)
    g.save(tmp_path / "decoder.onnx")
    assert {key: weight.shape for key, weight in g.state_dict().items()} == {
        key: weight.shape for key, weight in reference.named_parameters()
    }
    runner = session(tmp_path / "decoder.onnx")
    fused = g.optimize("onnxruntime")
    assert [node.op_type for node in fused.nodes].count("GroupQueryAttention") == len(port.model.layers)
    fused.save(tmp_path / "fused.onnx")
    fused_runner = session(tmp_path / "fused.onnx")
    for batch, past, length in (1, 0, 6), (2, 4, 3):
        ids = torch.randint(3, 50, (batch, past + length), generator=torch.Generator().manual_seed(0))
        whole = reference(ids, use_cache=True)
        states = [state for layer in whole.past_key_values.layers for state in (layer.keys, layer.values)]
        feeds = [ids[:, past:], torch.ones_like(ids), *(state[:, :, :past] for state in states)]
        feeds = {x.name: feed.numpy() for x, feed in zip(runner.get_inputs(), feeds, strict=True)}
        for results in runner.run(None, feeds), fused_runner.run(None, feeds):
            for result, expected in zip(results, [whole.logits[:, past:], *states], strict=True):
                assert_close(result, expected)
    # With two tokens of padding on the left, the rest computes as it does alone.
    padded = {name: feed[:, :, :0] for name, feed in feeds.items() if name.startswith("past")}
    padded |= {
        "input_ids": ids.numpy(),
        "attention_mask": np.tile(np.arange(7) >= 2, (2, 1)).astype(np.int64),
    }
    assert_close(fused_runner.run(None, padded)[0][:, 2:], reference(ids[:, 2:]).logits)
    prompt = [5, 9, 7] if small else transformers.AutoTokenizer.from_pretrained(folder).encode("Gravity is")
    expected = reference.generate(
        torch.tensor([prompt]), max_new_tokens=20, do_sample=False, eos_token_id=None
    )
    assert [*prompt, *decoder.generate(runner, prompt, 20)] == expected[0].tolist()
    if small:
        report = compare(port, reference, ids, opset=opset)
        assert report.ok, report
