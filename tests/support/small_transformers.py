"""Small models of transformers, and checks of their graphs against torch."""

import decoders
import numpy as np
import torch
import transformers
from support import session
from zoo.case import small_model
from zoo.measure import error_of

transformers.logging.disable_progress_bar()

SMALL = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
SMALL |= {"num_attention_heads": 4, "initializer_range": 0.2}
DECODER = SMALL | {"num_key_value_heads": 2, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}


def small(class_name, defaults=DECODER, **settings):
    kind = getattr(transformers, class_name)
    return small_model(lambda: kind(kind.config_class(**defaults | settings)))


def llama(**settings):
    return small("LlamaForCausalLM", **{"num_hidden_layers": 1} | settings)


def decoding_error(source, model):
    """Of a model's bytes or path, on a padded batch that takes prompts, single tokens and several at once."""
    batch = decoders.padded_batch()
    return error_of(
        [decoders.decoded_by_onnxruntime(source, *batch)], [decoders.decoded_by_torch(model, *batch)]
    )


def assert_same_outputs(graph, model, **inputs):
    assert inputs.keys() == graph.inputs.keys()
    with torch.no_grad():
        expected = model(**inputs)
    results = session(graph).run(None, {name: x.numpy() for name, x in inputs.items()})
    for name, result in zip(graph.outputs, results, strict=True):
        wanted = expected
        for key in name.split("."):
            wanted = wanted[key]
        np.testing.assert_allclose(result, wanted.numpy(), rtol=1e-3, atol=1e-4, strict=True)
