"""`oxtrace.transformers.export` and its command: the folder, and onnxruntime-genai on it."""

import json
import os
import re
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from decoders import build, genai_batch_error, genai_error
from small_transformers import SMALL, decoding_error, llama, small
from support import session

import oxtrace
from oxtrace._cli.main import main
from oxtrace.transformers import ExportWarning, export

pytestmark = pytest.mark.onnxruntime


def contents(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    import tokenizers

    folder, model = tmp_path_factory.mktemp("checkpoint"), llama()
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0, "b": 1}, unk_token="a"))
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, chat_template="hello").save_pretrained(
        folder
    )
    model.generation_config.update(do_sample=True, top_k=7, eos_token_id=[2, 3, 1000])
    model.save_pretrained(folder)
    return folder, model


def test_the_command_writes_a_folder_that_genai_runs(checkpoint, tmp_path):
    source, model = checkpoint
    folder = tmp_path / "new" / "out"
    assert main(["export", str(source), str(folder)]) == 0
    assert contents(folder).keys() == {*os.listdir(source), "model.onnx", "genai_config.json"} - {
        "model.safetensors"
    }
    assert decoding_error(folder / "model.onnx", model) < 1e-4 and genai_error(folder, model) < 1e-4
    config = json.loads((folder / "genai_config.json").read_text())
    assert (config["model"]["eos_token_id"], config["search"]["top_k"]) == ([2, 3], 7)
    assert config["search"]["past_present_share_buffer"]
    assert transformers.AutoConfig.from_pretrained(folder).hidden_size == 32


def test_the_attention_op_turns_queries_and_keys_itself(tmp_path):
    export(model := llama(head_dim=16), tmp_path)
    assert not any(node.op_type == "RotaryEmbedding" for node in oxtrace.load(tmp_path / "model.onnx").nodes)
    assert decoding_error(tmp_path / "model.onnx", model) < 1e-4 and genai_error(tmp_path, model) < 1e-4


def test_an_old_tokenizer_gets_what_genai_needs(tmp_path):
    import onnxruntime_genai as genai

    small("GPT2LMHeadModel", {"n_embd": 16, "n_layer": 1, "n_head": 2}, vocab_size=64).save_pretrained(
        tmp_path
    )
    (tmp_path / "vocab.json").write_text(json.dumps({"a": 0, "b": 1, "ab": 2, "<|endoftext|>": 3}))
    (tmp_path / "merges.txt").write_text("#version: 0.2\na b\n")
    export(tmp_path, tmp_path / "out")
    assert genai.Tokenizer(genai.Model(str(tmp_path / "out"))).encode("abb").tolist() == [2, 1]


def test_a_past_fits_the_mask_or_is_a_buffer_with_room(checkpoint, tmp_path):
    export(checkpoint[0], tmp_path)
    past = np.random.default_rng(0).standard_normal((1, 2, 9, 8), np.float32)

    def logits(length, batch=1, tokens=1):
        cache = {f"past_key_values.0.{part}": past[:, :, :length] for part in ("key", "value")}
        feeds = {
            "input_ids": np.full((batch, tokens), 5),
            "attention_mask": np.ones((batch, 4), np.int64),
            **cache,
        }
        return session(tmp_path / "model.onnx").run(["logits"], feeds)[0]

    with pytest.raises(Exception, match="attention_mask that covers the past"):
        logits(4)
    with pytest.raises(Exception, match="attention_mask that covers the past"):
        logits(3, tokens=4)
    past[:, :, 3:] = 0
    np.testing.assert_allclose(logits(9), logits(3), atol=1e-5)
    with pytest.raises(Exception, match="hold only 2 rows"):
        logits(2)
    with pytest.raises(Exception, match="batch_size"):
        logits(3, batch=2)
    with pytest.raises(Exception):  # noqa: B017
        logits(3, tokens=5)


def generated(folder, *prompts, count=4, **search):
    """The new tokens of the last prompt. One prompt is run twice, so that the buffers hold old keys."""
    import onnxruntime_genai as genai

    model = genai.Model(str(folder))
    options = genai.GeneratorParams(model)
    length = len(prompts[0]) + 20
    options.set_search_options(min_length=length, max_length=length, batch_size=len(prompts), **search)
    generator = genai.Generator(model, options)
    for _ in range(2 if len(prompts) == 1 else 1):
        if generator.get_sequence(0).size:
            generator.rewind_to(0)
        generator.append_tokens(np.array(prompts, np.int32))
        for _ in range(count):
            generator.generate_next_token()
        tokens = generator.get_sequence(len(prompts) - 1)[-count:].tolist()
    return tokens


@pytest.mark.parametrize("target", ["onnxruntime", "onnx"])
@pytest.mark.parametrize("window", [None, 16, 8])
def test_a_batch_in_genai_is_right_or_fails(window, target, tmp_path):
    export(model := small("MistralForCausalLM", sliding_window=window), tmp_path, target=target)
    assert decoding_error(tmp_path / "model.onnx", model) < 1e-4
    long, short, padding = list(range(10, 22)), [9, 31, 47], [0] * 9
    alone = generated(tmp_path, short)
    assert generated(tmp_path, long[:3], short) == alone and len(set(alone)) > 1
    if window == 8:
        with pytest.raises(RuntimeError, match="only prompts of one length"):
            generated(tmp_path, long, short + padding)
    else:
        assert generated(tmp_path, long, short + padding) == alone


@pytest.mark.parametrize("search", [{"past_present_share_buffer": False}, {"num_beams": 2}])
def test_a_gap_fails_however_genai_keeps_the_cache(search, tmp_path):
    export(small("MistralForCausalLM", sliding_window=8), tmp_path)
    with pytest.raises(RuntimeError, match="only prompts of one length"):
        generated(tmp_path, list(range(10, 22)), [9, 31, 47] + [0] * 9, **search)


@pytest.mark.parametrize("window", [None, 64])
def test_without_a_padding_token_a_prompt_may_end_in_any(window, tmp_path):
    import onnxruntime_genai as genai

    export(model := small("MistralForCausalLM", pad_token_id=None, sliding_window=window), tmp_path)
    loaded = genai.Model(str(tmp_path))
    for prompt in [5, 9, model.config.eos_token_id], [5, 9, 0]:
        generator = genai.Generator(loaded, genai.GeneratorParams(loaded))
        generator.append_tokens(prompt)
        expected = model(torch.tensor([prompt])).logits[0, -1].detach()
        np.testing.assert_allclose(generator.get_logits()[0, -1], expected, atol=1e-4)
    assert genai_batch_error(tmp_path) < 1e-4 and decoding_error(tmp_path / "model.onnx", model) < 1e-4


def test_a_gap_fails_under_a_window_that_only_the_mask_has(tmp_path):
    export(small("MistralForCausalLM", sliding_window=8, layer_types=["full_attention"] * 2), tmp_path)
    assert genai_batch_error(tmp_path) is None


def test_longrope_in_genai_is_right_or_fails(tmp_path):
    rope = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
    lengths = {"max_position_embeddings": 8192, "original_max_position_embeddings": 4096}
    model = small("Phi3ForCausalLM", num_hidden_layers=1, rope_parameters=rope, **lengths)
    export(model, tmp_path)
    ids = np.random.default_rng(0).integers(3, 60, 4100).tolist()
    for prompt in ids[:4095], ids:
        tokens = generated(tmp_path, prompt)
        with torch.no_grad():
            assert model(torch.tensor([prompt + tokens[:-1]])).logits[0, -1].argmax() == tokens[-1]
    for prompts in (ids[:4095], ids[:4095]), (ids, ids[:9] + [0] * 4091):
        with pytest.raises(RuntimeError, match="on one side of 4096 tokens"):
            generated(tmp_path, *prompts)


@pytest.mark.parametrize("model_type", ["git", "mpt", "bart", "bloom", "gpt2", "roberta", "opt"])
def test_a_gap_fails_in_genai_only_where_it_would_count(model_type, tmp_path):
    model, _ = build(model_type)
    model.generation_config.forced_eos_token_id = None
    export(model, tmp_path)
    error = genai_batch_error(tmp_path)
    assert error is None if model_type in ("git", "mpt", "bart") else error < 1e-4


@pytest.mark.parametrize("quantize", [None, "int4"])
def test_the_file_for_genai_shares_the_weights_and_leaves_with_them(quantize, tmp_path):
    model = small("MistralForCausalLM", sliding_window=8)
    export(model, tmp_path, target="onnx", quantize=quantize)
    plain, checked = (
        oxtrace.load(tmp_path / name).state_dict() for name in ("model.onnx", "genai_model.onnx")
    )
    assert plain and all(np.array_equal(x, checked[name]) for name, x in plain.items())
    export(llama(), tmp_path)
    assert {name for name in contents(tmp_path) if "onnx" in name} == {"model.onnx"}


def test_genai_fills_buffers_of_float16(tmp_path):
    export(model := llama(initializer_range=0.05), tmp_path, dtype="float16")
    assert genai_error(tmp_path, model) < 0.02


def test_genai_carries_the_state_of_a_convolution(tmp_path):
    export(model := small("Lfm2ForCausalLM", layer_types=["conv", "full_attention"]), tmp_path)
    assert genai_error(tmp_path, model) < 1e-4
    with pytest.raises(RuntimeError, match="only prompts of one length"):
        generated(tmp_path, [10, 11, 12], [9, 31, 0])


def test_what_genai_cannot_run_says_why(tmp_path):
    latent = {"kv_lora_rank": 16, "qk_rope_head_dim": 4, "q_lora_rank": 8, "num_key_value_heads": 4}
    model = small("DeepseekV3ForCausalLM", num_hidden_layers=1, **latent)
    with pytest.warns(
        ExportWarning, match="cannot run DeepseekV3ForCausalLM: its keys and values do not have one"
    ):
        export(model, tmp_path)
    assert "genai_config.json" not in contents(tmp_path)
    assert decoding_error(tmp_path / "model.onnx", model) < 1e-4


def test_a_later_export_replaces_only_the_earlier_one(checkpoint, tmp_path):
    export(checkpoint[0], tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    (tmp_path / "tokenizer.json").write_text("changed, so mine too")
    (tmp_path / "model.onnx").chmod(0o600)
    export(small("BertModel", SMALL, num_hidden_layers=1), tmp_path)
    assert contents(tmp_path).keys() == {"model.onnx", "config.json", "notes.txt", "tokenizer.json"}
    assert (tmp_path / "model.onnx").stat().st_mode & 0o777 == 0o600


def test_a_failed_export_leaves_the_earlier_one_whole(checkpoint, tmp_path, monkeypatch):
    export(checkpoint[0], tmp_path)
    before, other, replace = contents(tmp_path), llama(vocab_size=70), os.replace

    def failing(source, target):
        if os.fspath(target) == str(tmp_path / "model.onnx") and "new" in os.fspath(source):
            raise KeyboardInterrupt
        replace(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "replace", failing)
        export(other, tmp_path)
    other.model.norm.forward = lambda x: x.tolist()
    for folder in tmp_path, tmp_path / "a" / "b":
        with pytest.raises(oxtrace.TraceError):
            export(other, folder)
    assert contents(tmp_path) == before


def test_a_checkpoints_files_are_never_replaced(checkpoint, tmp_path):
    llama().save_pretrained(tmp_path)
    before = contents(tmp_path)
    with pytest.raises(ValueError, match="holds another checkpoint"):
        export(checkpoint[0], tmp_path)
    export(tmp_path, tmp_path)
    assert contents(tmp_path).items() > before.items()


@pytest.mark.parametrize(
    "arguments", [["./absent"], [".", "--model-class", "AutoModle"], [".", "--block-size", "8"]]
)
def test_a_mistake_in_the_command_gives_one_line(arguments, tmp_path, capsys):
    assert main(["export", arguments[0], str(tmp_path / "out"), *arguments[1:]]) == 2
    assert capsys.readouterr().err.count("\n") == 1 and not contents(tmp_path)


@pytest.mark.parametrize(
    "options, tolerance",
    [
        ({"quantize": "int8"}, 0.1),
        ({"quantize": "int8", "block_size": 32}, 0.1),
        ({"dtype": "float16"}, 0.02),
    ],
    ids=str,
)
def test_a_smaller_model_stays_close(options, tolerance, tmp_path):
    model = llama(hidden_size=64, intermediate_size=128, vocab_size=128, initializer_range=0.05)
    export(model, tmp_path, **options)
    assert (tmp_path / "model.onnx").stat().st_size < 3 * model.num_parameters()
    assert 0 < decoding_error(tmp_path / "model.onnx", model) < tolerance
    assert genai_error(tmp_path, model) < tolerance


@pytest.mark.parametrize("options", [{}, {"quantize": "int8", "dtype": "float16"}])
def test_one_head_of_keys_has_a_shared_cache(options, tmp_path):
    export(model := llama(num_key_value_heads=1), tmp_path, **options)
    assert any(node.op_type == "GroupQueryAttention" for node in oxtrace.load(tmp_path / "model.onnx").nodes)
    assert decoding_error(tmp_path / "model.onnx", model) < (0.05 if options else 1e-4)
    assert options or genai_error(tmp_path, model) < 1e-4


def test_padding_on_the_left_spreads_no_nan_in_float16(tmp_path):
    export(model := llama(num_hidden_layers=2, initializer_range=0.05), tmp_path, dtype="float16")
    assert decoding_error(tmp_path / "model.onnx", model) < 0.02


def test_what_transformers_keeps_in_float32_does_not_overflow(tmp_path):
    model = small("T5EncoderModel", {"vocab_size": 64, "d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 2})
    layers = model.encoder.block[0].layer[1].DenseReluDense
    layers.wi.weight.data *= 900 / layers.wi.weight.abs().max()
    layers.wo.weight.data *= 900 / layers.wo.weight.abs().max()
    feeds = {"input_ids": np.array([[5, 6, 7]]), "attention_mask": np.ones((1, 3), np.int64)}
    export(model, tmp_path, dtype="float16")
    expected = model(torch.tensor(feeds["input_ids"])).last_hidden_state.detach()
    np.testing.assert_allclose(session(tmp_path / "model.onnx").run(None, feeds)[0], expected, atol=0.02)


def test_the_command_keeps_a_scope_and_tells_what_it_wrote(checkpoint, tmp_path, capsys):
    assert main(["export", str(checkpoint[0]), str(tmp_path), "--quantize", "int8", "--keep", "lm_head"]) == 0
    weights = oxtrace.load(tmp_path / "model.onnx").state_dict()
    assert weights["lm_head.weight"].dtype == np.float32
    assert weights["model.embed_tokens.weight"].dtype.itemsize == 1
    assert capsys.readouterr().out.splitlines()[1:] == [
        "inputs:",
        "  input_ids: int64[batch, sequence]",
        "  attention_mask: int64[batch, past + sequence]",
        "  and the 2 tensors of its cache",
        "outputs:",
        "  logits: float32[batch, sequence, 64]",
        "  and the 2 tensors of its cache",
    ]


def test_genai_follows_the_generation_config_or_the_export_says_what_it_lacks(tmp_path):
    import onnxruntime_genai as genai

    model, prompt = llama(eos_token_id=None), [[5, 6, 7]]
    model.generation_config.update(no_repeat_ngram_size=1)
    export(model, tmp_path)
    loaded = genai.Model(str(tmp_path))
    generator = genai.Generator(loaded, genai.GeneratorParams(loaded))
    generator.append_tokens(np.array(prompt))
    for _ in range(20):
        generator.generate_next_token()
    expected = model.generate(torch.tensor(prompt), max_new_tokens=20)[0]
    assert generator.get_sequence(0).tolist() == expected.tolist()
    model.generation_config.update(suppress_tokens=[3], do_sample=True, min_p=0.1, typical_p=1.0)
    with pytest.warns(ExportWarning, match="it has no suppress_tokens, min_p$"):
        export(model, tmp_path)


def test_a_misspelt_input_is_refused(tmp_path):
    inputs = {"input_ids": ["batch", "length"], "atention_mask": ["batch", "length"]}
    with pytest.raises(oxtrace.TraceError, match="no input 'atention_mask'; did you mean 'attention_mask'"):
        export(small("BertModel", SMALL, num_hidden_layers=1), tmp_path, inputs=inputs)


def test_a_bad_option_raises_before_anything_is_loaded(tmp_path):
    for options in {"quantize": "int3"}, {"dtype": "int8"}, {"target": "tensorrt"}:
        with pytest.raises(oxtrace.TraceError, match=next(iter(options.values()))):
            export(tmp_path / "absent", tmp_path, **options)


@pytest.mark.models
def test_the_readme_goes_from_the_hub_to_text(tmp_path, monkeypatch, capsys):
    readme = (Path(__file__).parents[2] / "README.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    assert main(re.search(r"(?m)^oxtrace (export .*)", readme)[1].split()) == 0
    assert (tmp_path / "out/model.onnx").stat().st_size < 150e6
    exec(re.search(r"(?s)```py\n(.*?)```", readme)[1], {})
    assert "Paris" in capsys.readouterr().out
