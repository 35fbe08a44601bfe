"""`oxtrace.transformers.trace`: language models with their caches, encoders, and checkpoints."""

import copy
import json

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from small_transformers import SMALL, assert_same_outputs, decoding_error, llama, small
from torch_support import agrees

import oxtrace
from oxtrace.transformers import trace

LONG = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.0] * 4, "long_factor": [3.0] * 4}
DYNAMIC = {"rope_type": "dynamic", "rope_theta": 1e4, "factor": 2.0}
DECODERS = {
    "positions from a table": lambda: small(
        "GPT2LMHeadModel", {"n_embd": 16, "n_layer": 1, "n_head": 2}, vocab_size=64
    ),
    "a window in the mask": lambda: small("MistralForCausalLM", sliding_window=4, num_hidden_layers=1),
    "a window in the cache alone": lambda: llama(sliding_window=4),
    "a convolution's state": lambda: small("Lfm2ForCausalLM", layer_types=["conv", "full_attention"]),
    "frequencies that change": lambda: llama(rope_parameters=LONG | {"original_max_position_embeddings": 8}),
}


def dims(tensor):
    return [size if isinstance(size, int) else str(size) for size in tensor.shape]


@pytest.mark.parametrize("name", DECODERS)
def test_one_graph_takes_prompts_and_decodes_a_padded_batch(name):
    model = DECODERS[name]()
    assert decoding_error(trace(model).to_bytes(), model) < 1e-4


def test_a_language_models_interface():
    g = trace(llama())
    assert {name: dims(x) for name, x in g.inputs.items()} == {
        "input_ids": ["batch", "sequence"],
        "attention_mask": ["batch", "past + sequence"],
        "past_key_values.0.key": ["batch", 2, "past", 8],
        "past_key_values.0.value": ["batch", 2, "past", 8],
    }
    assert list(g.outputs) == ["logits", "present.0.key", "present.0.value"]


def test_dynamic_rotary_scaling_is_right_until_it_begins_and_then_fails():
    model = llama(rope_parameters=dict(DYNAMIC), max_position_embeddings=13)
    assert decoding_error(trace(model).to_bytes(), model) < 1e-4
    with pytest.raises(Exception, match="guard"):
        decoding_error(
            trace(llama(rope_parameters=dict(DYNAMIC), max_position_embeddings=12)).to_bytes(), model
        )


@pytest.mark.parametrize("rope", [LONG | {"original_max_position_embeddings": 8}, DYNAMIC])
@pytest.mark.parametrize("length", [5, 12])
def test_rotary_scaling_without_a_cache(rope, length):
    model, ids = small("LlamaModel", rope_parameters=dict(rope)), torch.arange(length)[None] + 3
    assert_same_outputs(trace(model), model, input_ids=ids, attention_mask=torch.ones_like(ids))


def test_dynamic_rotary_scaling_in_one_type_of_layer():
    ropes = {
        "full_attention": dict(DYNAMIC),
        "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
    }
    model = small("Gemma3ForCausalLM", head_dim=8, layer_types=list(ropes), rope_parameters=ropes)
    assert decoding_error(trace(model).to_bytes(), model) < 1e-4


def test_roberta_counts_its_positions_as_its_forward_does():
    model = small("RobertaForCausalLM", SMALL, is_decoder=True)
    ids = torch.tensor([[0, 5, 1, 7, 8], [1, 1, 0, 9, 4]])  # 1 is the padding's id
    mask = torch.tensor([[1, 1, 1, 1, 1], [0, 0, 1, 1, 1]])
    g = trace(model)
    feeds = {name: np.zeros((2, 4, 0, 8), np.float32) for name in g.inputs}
    logits = g.run(feeds | {"input_ids": ids.numpy(), "attention_mask": mask.numpy()})["logits"]
    expected = model(ids, attention_mask=mask).logits.detach()
    np.testing.assert_allclose(logits[mask == 1], expected[mask == 1], atol=1e-4)
    assert decoding_error(g.to_bytes(), model) < 1e-4


def test_a_masked_language_model_that_can_generate_keeps_its_own_positions():
    model = small("XLMWithLMHeadModel", {"vocab_size": 64, "emb_dim": 16, "n_layers": 1, "n_heads": 2})
    ids, mask = torch.tensor([[2, 2, 7, 8, 9]]), torch.tensor([[0, 0, 1, 1, 1]])
    assert_same_outputs(trace(model), model, input_ids=ids, attention_mask=mask)


def test_a_constant_compared_with_a_traced_tensor():
    agrees(lambda x: [torch.arange(3) < x, torch.arange(3) == x], {"x": (np.int64, ["n", 1], 3)}, {"n": 4})


def test_a_text_encoder_with_its_head():
    model, ids = small("BertForQuestionAnswering", SMALL, num_hidden_layers=1), torch.randint(64, (2, 5))
    g = trace(model)
    assert list(g.outputs) == ["start_logits", "end_logits"]
    assert_same_outputs(g, model, input_ids=ids, attention_mask=(ids > 9).long(), token_type_ids=ids % 2)


@pytest.mark.parametrize(
    ("name", "widths"),
    [
        ("TapasModel", {"token_type_ids": [7]}),
        ("MarkupLMModel", {"token_type_ids": [], "xpath_tags_seq": [50], "xpath_subs_seq": [50]}),
    ],
)
def test_tokens_with_their_place_in_a_table_or_a_page(name, widths):
    model = small(name, SMALL, num_hidden_layers=1)
    ids = torch.randint(3, 50, (2, 9))
    places = {key: torch.randint(2, (2, 9, *width)) for key, width in widths.items()}
    assert_same_outputs(trace(model), model, input_ids=ids, attention_mask=ids.sign(), **places)


def test_an_images_size_is_symbolic_only_where_the_model_takes_others():
    vit = small("ViTForImageClassification", SMALL, num_hidden_layers=1, image_size=16, patch_size=8)
    g = trace(vit)
    assert dims(g.inputs["pixel_values"]) == ["batch", 3, 16, 16]
    assert_same_outputs(g, vit, pixel_values=torch.randn(3, 3, 16, 16))
    resnet = small("ResNetModel", {"embedding_size": 4, "hidden_sizes": [8], "depths": [1]})
    assert_same_outputs(trace(resnet), resnet, pixel_values=torch.randn(1, 3, 20, 29))
    fixed = trace(resnet, inputs={"pixel_values": ["n", 3, 8, 8]})
    assert dims(fixed.outputs["last_hidden_state"]) == ["n", 8, 2, 2]


def test_a_padded_batch_of_images_has_its_mask():
    backbone = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])
    layers = {"encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
    model = small("DetrModel", layers, backbone_config=backbone, d_model=16, num_queries=3)
    mask = (torch.arange(29) < torch.tensor([29, 13])[:, None, None]).expand(2, 20, 29).long()
    assert_same_outputs(trace(model), model, pixel_values=torch.randn(2, 3, 20, 29), pixel_mask=mask)


def test_sound():
    features = {"conv_dim": [8], "conv_stride": [4], "conv_kernel": [6], "num_conv_pos_embedding_groups": 2}
    model = small("Wav2Vec2ForCTC", SMALL | features, num_hidden_layers=1, num_conv_pos_embeddings=4)
    assert_same_outputs(trace(model), model, input_values=torch.randn(2, 90))


def test_the_users_model_is_left_as_it_was():
    model = llama(hidden_size=128, attention_dropout=0.5, return_dict=False).bfloat16().train()
    before, config, random = copy.deepcopy(model), model.config.to_dict(), torch.get_rng_state()
    g = trace(model)
    assert all(x.training for x in model.modules()) and model.config.to_dict() == config
    assert torch.equal(random, torch.get_rng_state())
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)
    before.config.return_dict = True
    assert decoding_error(g.to_bytes(), before.float().eval()) < 1e-4


def test_what_cannot_be_exported_says_why():
    model = llama()
    model.model.norm.forward = lambda x: torch.from_numpy(x.numpy())
    with pytest.raises(
        oxtrace.TraceError, match=r"cannot export LlamaForCausalLM: .*test_transformers_trace"
    ):
        trace(model)
    model.model.norm.forward = lambda x: {}["absent"]
    with pytest.raises(oxtrace.TraceError, match=r"KeyError at .*test_transformers_trace.py:\d+: 'absent'"):
        trace(model)
    with pytest.raises(TypeError, match="a hub name, a folder or a model of transformers, not Linear"):
        trace(torch.nn.Linear(1, 1))
    with pytest.raises(oxtrace.ModelError, match=r"embed_tokens\.weight' is on the meta device"):
        trace(model.to("meta"))


# ---- checkpoints


def edit_weights(folder, edit):
    weights = safetensors.torch.load_file(folder / "model.safetensors")
    safetensors.torch.save_file(
        edit({key: x.clone() for key, x in weights.items()}), folder / "model.safetensors"
    )


def edit_config(folder, **changes):
    (folder / "config.json").write_text(
        json.dumps(json.loads((folder / "config.json").read_text()) | changes)
    )


def test_sharded_tied_and_bfloat16_weights_stay_in_their_files(tmp_path):
    llama(vocab_size=512, hidden_size=64, tie_word_embeddings=True).bfloat16().save_pretrained(
        tmp_path, max_shard_size="20KB"
    )
    expected = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32)
    g = trace(tmp_path)
    assert "lm_head.weight" not in g.state_dict() and decoding_error(g.to_bytes(), expected) < 1e-4
    for shard in tmp_path.glob("*.safetensors"):
        shard.write_bytes(b"")
    with pytest.raises(oxtrace.ModelError, match="cannot read the weight"):
        g.to_bytes()


def test_weights_that_transformers_converts(tmp_path):
    model = small("MixtralForCausalLM", num_local_experts=4, num_hidden_layers=1, intermediate_size=96)
    model.save_pretrained(tmp_path)
    assert any(".experts.3.w1." in key for key in safetensors.torch.load_file(tmp_path / "model.safetensors"))
    assert decoding_error(trace(tmp_path).to_bytes(), model) < 1e-4


def test_old_keys_another_class_and_a_pickle(tmp_path):
    model, ids = small("BertForPreTraining", SMALL, num_hidden_layers=1), torch.randint(64, (2, 5))
    inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids % 2}
    model.save_pretrained(tmp_path)
    edit_weights(tmp_path, lambda x: {key.replace("Norm.weight", "Norm.gamma"): x[key] for key in x})
    assert_same_outputs(trace(tmp_path, model_class=transformers.AutoModel), model.bert, **inputs)
    (tmp_path / "model.safetensors").unlink()
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    assert_same_outputs(trace(tmp_path), model, **inputs)


def test_a_missing_weight_raises_if_the_graph_needs_it(tmp_path, monkeypatch):
    small("ViTForMaskedImageModeling", SMALL, image_size=8, patch_size=4, encoder_stride=4).save_pretrained(
        tmp_path
    )
    edit_weights(tmp_path, lambda x: {key: x[key] for key in x if "mask_token" not in key})
    assert trace(tmp_path).to_bytes()
    edit_weights(tmp_path, lambda x: {key: x[key] for key in x if key != "decoder.0.weight"})
    for excused in None, ["decoder"]:
        monkeypatch.setattr(
            transformers.ViTForMaskedImageModeling, "_keys_to_ignore_on_load_missing", excused
        )
        with pytest.raises(oxtrace.ModelError, match=r"lacks the weight 'decoder\.0\.weight'"):
            trace(tmp_path)


def test_a_folder_that_is_no_good(tmp_path):
    with pytest.raises(FileNotFoundError, match="there is no folder"):
        trace(tmp_path / "absent")
    with pytest.raises(FileNotFoundError, match=r"has no config\.json"):
        trace(tmp_path)
    llama().save_pretrained(tmp_path)
    edit_config(tmp_path, vocab_size=65)
    with pytest.raises(
        oxtrace.ModelError, match=r"has the shape \[64, 32\], and its config needs \[65, 32\]"
    ):
        trace(tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(oxtrace.ModelError, match="not a safetensors file"):
        trace(tmp_path)


OWN_CODE = """
import pathlib, transformers
pathlib.Path({mark!r}).touch()
class OwnConfig(transformers.LlamaConfig):
    model_type = "own"
class OwnModel(transformers.LlamaForCausalLM):
    config_class = OwnConfig
"""


def test_a_repositorys_code_runs_only_on_request(tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("builtins.input", lambda *_: "y")
    model, folder, mark = llama(), tmp_path / "own", tmp_path / "ran"
    model.save_pretrained(folder)
    (folder / "own.py").write_text(OWN_CODE.format(mark=str(mark)))
    auto_map = {"AutoConfig": "own.OwnConfig", "AutoModelForCausalLM": "own.OwnModel"}
    for model_type in "llama", "own":
        edit_config(folder, model_type=model_type, architectures=["OwnModel"], auto_map=auto_map)
        with pytest.raises(oxtrace.ModelError, match="trust_remote_code=True"):
            trace(folder)
    assert not mark.exists()
    g = trace(folder, trust_remote_code=True)
    assert mark.exists() and g.name == "OwnModel" and decoding_error(g.to_bytes(), model) < 1e-4


def test_a_state_that_the_graph_would_lose_raises():
    model = llama()
    hook = model.model.norm.register_forward_hook(lambda module, args, y: setattr(module, "last", y))
    with pytest.raises(oxtrace.TraceError, match=r"keeps a state outside its cache, in 'model\.norm\.last'"):
        trace(model)
    hook.remove()
    model.register_forward_hook(lambda module, args, y: setattr(y.cache, "sums", [y.logits.sum(1)]))
    with pytest.raises(oxtrace.TraceError, match="its cache holds 'sums'"):
        trace(model)


def test_a_model_that_hands_no_cache_on_takes_the_whole_sequence():
    model, ids = small("BertLMHeadModel", SMALL, num_hidden_layers=1), torch.randint(64, (2, 5))
    assert_same_outputs(
        trace(model), model, input_ids=ids, attention_mask=ids * 0 + 1, token_type_ids=ids % 2
    )


def test_patches_of_images_of_several_shapes():
    model = small("Siglip2VisionModel", SMALL, num_hidden_layers=1, patch_size=4, num_patches=16)
    shapes = torch.tensor([[3, 4], [3, 2], [2, 2]])
    mask = (torch.arange(12) < shapes.prod(1, keepdim=True)).long()
    inputs = {"pixel_values": torch.randn(3, 12, 48), "pixel_attention_mask": mask, "spatial_shapes": shapes}
    assert_same_outputs(trace(model), model, **inputs)


def test_text_and_sound():
    audio = {
        "depths": [1] * 4,
        "num_attention_heads": [1] * 4,
        "patch_embeds_hidden_size": 4,
        "hidden_size": 32,
    }
    model = small("ClapModel", {}, text_config=SMALL | {"num_hidden_layers": 1}, audio_config=audio)
    ids = torch.randint(3, 50, (2, 5))
    inputs = {"input_ids": ids, "attention_mask": ids.sign(), "input_features": torch.randn(1, 1, 301, 64)}
    assert_same_outputs(trace(model), model, **inputs)
