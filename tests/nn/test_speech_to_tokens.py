"""The example that goes from waveform to tokens, against transformers."""

import json
from pathlib import Path

import numpy as np
import pytest
import speech_to_tokens
import transformers
from huggingface_hub import hf_hub_download, snapshot_download
from support import checked, session

VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
PHONEMES = {
    "quick brown": "ðə kwˈɪk bɹˈaʊn fˈɑːks dʒˈʌmps ˌoʊvɚ ðə lˈeɪzi dˈɑːɡ.",  # noqa: RUF001
    "good morning": "ɡˈʊd mˈɔːɹnɪŋ.",  # noqa: RUF001
}


def spoken(sentences):
    """A batch of waveforms at 16 kHz, from a model of speech that is told to add no noise."""
    config = json.loads(Path(hf_hub_download(VOICE[0], f"{VOICE[1]}.json")).read_bytes())
    voice, sounds = session(hf_hub_download(*VOICE)), np.zeros((len(sentences), 5 * 16_000), np.float32)
    for row, phonemes in zip(sounds, sentences, strict=True):
        ids = np.array([[config["phoneme_id_map"][sign][0] for sign in "_".join(f"^{phonemes}$")]])
        feeds = {"input": ids, "input_lengths": np.array([ids.size]), "scales": np.float32([0, 1, 0])}
        sound = voice.run(None, feeds)[0].ravel()
        places = np.arange(len(row)) * config["audio"]["sample_rate"] / 16_000
        row[:] = np.interp(places, np.arange(len(sound)), sound, right=0)
    return sounds


def test_the_features():
    sound = np.random.default_rng(0).standard_normal((2, 3000), np.float32) * [[1], [0.01]]
    extractor = transformers.WhisperFeatureExtractor(chunk_length=1)
    expected = extractor(list(sound), sampling_rate=16_000).input_features
    np.testing.assert_allclose(speech_to_tokens.log_mel(np.float32(sound), 80, 100), expected, atol=1e-4)


@pytest.mark.models
def test_the_tokens_of_speech():
    folder = snapshot_download(speech_to_tokens.MODEL, allow_patterns=["*.json", "*.safetensors"])
    model = speech_to_tokens.load(folder)
    g = speech_to_tokens.build(model)
    assert [node.op_type for node in g.nodes].count("Loop") == 1
    sounds = spoken(PHONEMES.values())
    (tokens,) = session(checked(g)).run(None, {"waveform": sounds})

    reference = transformers.WhisperForConditionalGeneration.from_pretrained(folder)
    extractor = transformers.WhisperFeatureExtractor.from_pretrained(folder)
    features = extractor(list(sounds), sampling_rate=16_000, return_tensors="pt").input_features
    options = {"language": "en", "task": "transcribe", "return_dict_in_generate": True}
    assert tokens.tolist() == reference.generate(features, **options).sequences.tolist()
    texts = transformers.AutoTokenizer.from_pretrained(folder).batch_decode(tokens)
    assert all(words in text.lower() for words, text in zip(PHONEMES, texts, strict=True)), texts
