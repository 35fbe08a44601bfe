"""Small unmodified models of transformers and torch.nn: each gives a function, and its inputs' types."""

import numpy as np
import torch
import transformers
from torch import nn

VOCABULARY = 50
TOKENS = {
    "input_ids": (np.int64, ["batch", "seq"], VOCABULARY),
    "attention_mask": (np.int64, ["batch", "seq"]),
}
TEXT = {"vocab_size": VOCABULARY, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
TEXT |= {"intermediate_size": 48, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
VISION = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 48}
VISION |= {"image_size": 32, "patch_size": 8}
BART = {"vocab_size": VOCABULARY, "d_model": 32, "encoder_layers": 1, "decoder_layers": 2, "pad_token_id": 0}
BART |= {
    "encoder_attention_heads": 4,
    "decoder_attention_heads": 4,
    "encoder_ffn_dim": 48,
    "decoder_ffn_dim": 48,
}
BART |= {"bos_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 1}
T5 = {"vocab_size": VOCABULARY, "d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2, "num_heads": 4}
AUDIO = {**TEXT, "conv_dim": (16, 16), "conv_stride": (5, 2), "conv_kernel": (10, 3)}
AUDIO |= {"num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2}
SIZES = [
    {"batch": 2, "seq": 7, "past": 3, "target": 5, "height": 32, "width": 48, "samples": 400},
    {"batch": 1, "seq": 1, "past": 0, "target": 1, "height": 41, "width": 37, "samples": 333},
    {"batch": 3, "seq": 12, "past": 9, "target": 2, "height": 64, "width": 32, "samples": 250},
]


def randomized(model):
    """Fresh norms and biases are ones and zeros, which would hide a lowering that leaves them out."""
    with torch.no_grad():
        for name, weight in model.state_dict(keep_vars=True).items():
            if isinstance(weight, nn.Parameter) or "running_" in name:
                weight += 0.05 * torch.randn_like(weight)
    return model.eval()


def build(name, config):
    torch.manual_seed(0)
    kind = getattr(transformers, name)
    return randomized(kind(kind.config_class(**config)))


def encoder(name, **config):
    model = build(name, TEXT | config)
    return lambda ids, mask: model(input_ids=ids, attention_mask=mask)[0], TOKENS


def decoder(name, **config):
    """With a key-value cache, in and out."""
    model = build(name, TEXT | config)
    with torch.no_grad():
        layers = model(torch.ones(1, 1, dtype=torch.int64), use_cache=True).past_key_values.layers

    def step(ids, mask, *past):
        cache = transformers.DynamicCache(config=model.config)
        for layer in range(len(layers)):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        result = model(input_ids=ids, attention_mask=mask, past_key_values=cache, use_cache=True)
        return result[0], [(layer.keys, layer.values) for layer in result.past_key_values.layers]

    inputs = TOKENS | {"attention_mask": (np.int64, ["batch", "past + seq"])}
    for index, layer in enumerate(layers):
        for kind in ("keys", "values"):
            _, heads, _, width = getattr(layer, kind).shape
            inputs[f"{kind}{index}"] = ["batch", heads, "past", width]
    return step, inputs


def translator(name, config):
    model = build(name, config)
    inputs = TOKENS | {"decoder_input_ids": (np.int64, ["batch", "target"], VOCABULARY)}
    return lambda ids, mask, target: model(ids, mask, decoder_input_ids=target)[0], inputs


def on_one_input(name, shape, config):
    model = build(name, config)
    return lambda x: model(x)[0], {"x": shape}


def vision(name, **config):
    return on_one_input(name, ["batch", 3, 32, 32], VISION | config)


def convolutional(name, **config):
    return on_one_input(name, ["batch", 3, "height", "width"], config)


def audio(name, **config):
    return on_one_input(name, ["batch", "samples"], AUDIO | config)


def whisper():
    config = BART | {"num_mel_bins": 8, "max_source_positions": 10, "suppress_tokens": None}
    model = build("WhisperForConditionalGeneration", config)
    inputs = {"features": ["batch", 8, 20], "ids": TOKENS["input_ids"]}
    return lambda features, ids: model(features, decoder_input_ids=ids).logits, inputs


def clip():
    model = build("CLIPModel", {"text_config": TEXT, "vision_config": VISION, "projection_dim": 16})
    inputs = TOKENS | {"pixels": ["target", 3, 32, 32]}
    return lambda ids, mask, pixels: model(ids, pixels, mask).logits_per_image, inputs


def recurrent(kind, **options):
    return randomized(kind(6, 8, 2, batch_first=True, **options)), {"x": ["batch", "seq", 6]}


def packed(kind, **options):
    model, inputs = recurrent(kind, **options)

    def call(x, mask):
        steps = nn.utils.rnn.pack_padded_sequence(
            x, mask.sum(1).flip(0), batch_first=True, enforce_sorted=False
        )
        steps, last = model(steps)
        padded = nn.utils.rnn.pad_packed_sequence(
            steps, True, padding_value=-1.0, total_length=x.shape[1] + 1
        )
        return padded, nn.utils.rnn.pad_packed_sequence(steps), last

    return call, inputs | {"mask": TOKENS["attention_mask"]}


def transformer():
    model = randomized(nn.Transformer(16, 4, 2, 2, 24, batch_first=True))

    def call(source, target, mask):
        causal = nn.Transformer.generate_square_subsequent_mask(target.shape[1])
        padding = mask == 0
        return model(
            source, target, tgt_mask=causal, src_key_padding_mask=padding, memory_key_padding_mask=padding
        )

    return call, {
        "source": ["batch", "seq", 16],
        "target": ["batch", "target", 16],
        "mask": TOKENS["attention_mask"],
    }


ARCHITECTURES = {
    "bert": lambda: encoder("BertForMaskedLM"),
    "roberta": lambda: encoder("RobertaForSequenceClassification"),
    "distilbert": lambda: encoder("DistilBertModel", hidden_dim=48),
    "albert": lambda: encoder("AlbertModel", embedding_size=16),
    "mpnet": lambda: encoder("MPNetModel"),
    "deberta_v2": lambda: encoder(
        "DebertaV2Model", relative_attention=True, pos_att_type=["c2p", "p2c"], position_buckets=4
    ),
    "modernbert": lambda: encoder("ModernBertModel", local_attention=4, cls_token_id=1, sep_token_id=2),
    "gpt2": lambda: decoder("GPT2LMHeadModel"),
    "llama": lambda: decoder("LlamaForCausalLM", num_key_value_heads=2, tie_word_embeddings=True),
    "qwen3": lambda: decoder("Qwen3ForCausalLM", num_key_value_heads=2, head_dim=8),
    "mistral": lambda: decoder("MistralForCausalLM", num_key_value_heads=2, sliding_window=6),
    "gpt_neox": lambda: decoder("GPTNeoXForCausalLM"),
    "opt": lambda: decoder("OPTForCausalLM", ffn_dim=48, word_embed_proj_dim=32),
    "bloom": lambda: decoder("BloomForCausalLM"),
    "t5": lambda: translator("T5ForConditionalGeneration", T5),
    "bart": lambda: translator("BartForConditionalGeneration", BART),
    "whisper": whisper,
    "wav2vec2": lambda: audio("Wav2Vec2ForCTC"),
    "vit": lambda: vision("ViTForImageClassification"),
    "swin": lambda: on_one_input(
        "SwinModel",
        ["batch", 3, 32, 32],
        {
            "image_size": 32,
            "patch_size": 2,
            "embed_dim": 8,
            "depths": [2, 2],
            "num_heads": [2, 2],
            "window_size": 4,
        },
    ),
    "resnet": lambda: convolutional(
        "ResNetForImageClassification", embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1]
    ),
    "convnext": lambda: convolutional("ConvNextModel", hidden_sizes=[8, 16], depths=[1, 1], num_stages=2),
    "clip": clip,
    "lstm": lambda: recurrent(nn.LSTM, bidirectional=True),
    "gru": lambda: recurrent(nn.GRU),
    "transformer": transformer,
    "electra": lambda: encoder("ElectraForPreTraining", embedding_size=16),
    "gemma2": lambda: decoder("Gemma2ForCausalLM", num_key_value_heads=2, head_dim=8, sliding_window=6),
    "phi3": lambda: decoder("Phi3ForCausalLM"),
    "falcon": lambda: decoder("FalconForCausalLM"),
    "gptj": lambda: decoder("GPTJForCausalLM", rotary_dim=4),
    "mixtral": lambda: decoder("MixtralForCausalLM", num_key_value_heads=2, num_local_experts=4),
    "marian": lambda: translator("MarianMTModel", BART),
    "hubert": lambda: audio("HubertModel"),
    "dinov2": lambda: vision("Dinov2Model"),
    "mobilenet_v2": lambda: on_one_input(
        "MobileNetV2Model", ["batch", 3, 32, 32], {"depth_multiplier": 0.25}
    ),
}
