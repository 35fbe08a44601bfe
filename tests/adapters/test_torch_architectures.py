import numpy as np
import pytest
from architectures import ARCHITECTURES, SIZES, T5, TEXT, TOKENS, VOCABULARY, build, packed
from support import op_types
from torch import nn
from torch_support import agrees, assert_agrees

import oxtrace


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_unmodified_architecture_agrees_with_torch(name):
    agrees(*ARCHITECTURES[name](), *SIZES)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_packed_sequences(kind):
    agrees(*packed(kind, bidirectional=True), *SIZES)


def llama(**config):
    return build("LlamaForCausalLM", TEXT | {"num_key_value_heads": 2} | config)


@pytest.mark.parametrize("opset", [13, 17, 23])
@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_a_decoder_without_a_mask_has_no_branch(opset, attention):
    model = llama(attn_implementation=attention, use_cache=False)
    g = agrees(model, {"ids": TOKENS["input_ids"]}, *SIZES, opset=opset)
    assert "If" not in op_types(g) and g.state_dict().keys() == model.state_dict().keys()


@pytest.mark.parametrize(("length", "total"), [("seq", "total"), (1, "past + 1")])
def test_other_spellings_of_a_decoders_sizes_have_no_branch(length, total):
    step, inputs = ARCHITECTURES["llama"]()
    inputs["input_ids"] = (np.int64, ["batch", length], VOCABULARY)
    inputs["attention_mask"] = (np.int64, ["batch", total])
    g = agrees(step, inputs, *({**sizes, "total": sizes["past"] + sizes["seq"]} for sizes in SIZES))
    assert "If" not in op_types(g)


@pytest.mark.parametrize("name", ["LlamaForCausalLM", "T5ForConditionalGeneration"])
def test_a_cache_goes_from_one_call_to_the_next(name):
    model = llama() if name.startswith("Llama") else build(name, T5)

    def two_steps(call, ids):
        def inputs(tokens):
            return {"input_ids": ids, "decoder_input_ids": tokens} if "T5" in name else {"input_ids": tokens}

        first = call(**inputs(ids), use_cache=True)
        second = call(**inputs(first.logits[:, -1:].argmax(-1)), past_key_values=first.past_key_values)
        assert second.past_key_values is first.past_key_values
        return second.logits

    with oxtrace.trace() as g:
        g.output("y", two_steps(oxtrace.torch.wrap(model), g.input("ids", np.int64, ["batch", "seq"])))
    assert_agrees(g, lambda ids: two_steps(model, ids), {"ids": TOKENS["input_ids"]}, *SIZES)
    assert "If" not in op_types(g)


def test_the_results_of_transformers_own_hooks_come_back():
    model = build("BertModel", TEXT | {"attn_implementation": "eager"})
    options = {"output_hidden_states": True, "output_attentions": True}
    for _ in range(2):
        agrees(lambda ids, mask: model(ids, mask, **options), TOKENS, SIZES[0])
