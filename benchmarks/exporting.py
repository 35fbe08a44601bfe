"""SmolLM2-135M from its checkpoint to text, by `oxtrace export` and by onnxruntime-genai's own builder.

Both folders run in onnxruntime-genai. The perplexity is that on the start of Python's own help topics.
OXTRACE_THREADS sets the runtime's threads, and OXTRACE_LARGE=1 adds a checkpoint of 7B zeros, which needs
4 GB of disk.
"""

from __future__ import annotations

import contextlib
import io
import json
import logging
import os
import pydoc_data.topics
import shutil
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime_genai as genai
from timing import best_times, faster, heading, in_new_process, peak_growth, row

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
THREADS = int(os.environ.get("OXTRACE_THREADS", "1"))
PROMPT, LONG_PROMPT, NEW_TOKENS, SCORED = 256, 2048, 32, 1024
BUILDER_PRECISIONS = {"float32": "fp32", "int4": "int4"}


def _exporter(tool: str, source: str, folder: str, kind: str) -> Any:
    """The work, with its imports done."""
    import ml_dtypes  # noqa: F401
    import transformers.models.llama.modeling_llama  # noqa: F401

    if tool == "oxtrace":
        from oxtrace.transformers import export

        return lambda: export(source, folder, quantize=None if kind == "float32" else kind)
    sys.path.append(str(Path(genai.__file__).parent / "models"))
    import builder

    logging.disable(logging.INFO)

    arguments = NAME, source, folder, BUILDER_PRECISIONS[kind], "cpu", f"{folder}-cache"
    os.makedirs(folder, exist_ok=True)
    return lambda: builder.create_model(*arguments, **builder.parse_extra_options(*arguments, []))


def export_seconds(tool: str, source: str, folder: str, kind: str) -> float:
    """Leaves the growth of the memory in a file beside the folder."""
    with contextlib.redirect_stdout(None), contextlib.redirect_stderr(io.StringIO()):
        work, start = _exporter(tool, source, folder, kind), time.perf_counter()
        growth = peak_growth(work)
    Path(f"{folder}.peak").write_text(str(growth))
    return time.perf_counter() - start


def _peak(folder: Path) -> float:
    return int(Path(f"{folder}.peak").read_text()) / 1e6


def _size(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.glob("model.onnx*")) / 1e6


class Runner:
    def __init__(self, folder: Path) -> None:
        config = genai.Config(str(folder))
        options = {"session_options": {"intra_op_num_threads": THREADS}}
        config.overlay(json.dumps({"model": {"decoder": options}}))
        self.model = genai.Model(config)
        text = " ".join(" ".join(pydoc_data.topics.topics.values()).split()[:4000])
        self.ids = genai.Tokenizer(self.model).encode(text)

    def prompted(self, length: int) -> Any:
        options = genai.GeneratorParams(self.model)
        options.set_search_options(max_length=length + NEW_TOKENS + 2, do_sample=False)
        generator = genai.Generator(self.model, options)
        generator.append_tokens(self.ids[:length])
        return generator

    def decoder(self, length: int) -> Any:
        generator = self.prompted(length)

        def decode() -> None:
            for position in range(length, length + NEW_TOKENS):
                generator.append_tokens(self.ids[position : position + 1])
            generator.rewind_to(length)

        return decode

    def perplexity(self) -> float:
        logits = self.prompted(SCORED).get_output("logits")[0]
        logits -= logits.max(-1, keepdims=True)
        chosen = logits[np.arange(SCORED), self.ids[1 : SCORED + 1]]
        return float(np.exp(np.mean(np.log(np.exp(logits).sum(-1)) - chosen)))


def _zeros_like_llama_7b(folder: Path) -> int:
    """Writes a checkpoint that takes no disk space. Returns the bytes of its largest tensor in float32."""
    import torch
    import transformers

    config = transformers.LlamaConfig(architectures=["LlamaForCausalLM"])
    config.save_pretrained(folder)
    with torch.device("meta"):
        weights = transformers.LlamaForCausalLM(config).state_dict()
    header, end = {}, 0
    for key, x in weights.items():
        header[key] = {"dtype": "BF16", "shape": list(x.shape), "data_offsets": [end, end + 2 * x.numel()]}
        end += 2 * x.numel()
    with open(folder / "model.safetensors", "wb") as file:
        text = json.dumps(header).encode()
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(file.tell() + end)
    return 4 * max(x.numel() for x in weights.values())


def _compare_runs(folders: dict[str, Path]) -> None:
    runners = {name: Runner(folder) for name, folder in folders.items()}
    heading(f"In onnxruntime-genai, on {THREADS} thread(s)")
    for name, runner in runners.items():
        row(f"perplexity: {name}", runner.perplexity(), "", detail=f"{_size(folders[name]):.0f} MB")
    times = best_times({name: lambda x=x: x.prompted(PROMPT) for name, x in runners.items()})
    faster(f"prefill of {PROMPT}: int8 over the builder's int4", times["int8"], times["builder int4"], 2)
    for length in PROMPT, LONG_PROMPT:
        times = best_times({name: runner.decoder(length) for name, runner in runners.items()}, seconds=2)
        for kind, theirs in ("float32", "float32"), ("int4", "int4"), ("int8", "int4"):
            label = f"{NEW_TOKENS} tokens after {length}: {kind} over the builder's {theirs}"
            faster(label, times[kind], times[f"builder {theirs}"], 1 if kind == theirs else None)


def main() -> None:
    import huggingface_hub

    source = huggingface_hub.snapshot_download(NAME, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    with tempfile.TemporaryDirectory() as temporary:
        folders, seconds = {}, {}
        for tool, kinds in ("oxtrace", ["float32", "int8", "int4"]), ("builder", BUILDER_PRECISIONS):
            for kind in kinds:
                name = kind if tool == "oxtrace" else f"builder {kind}"
                folders[name] = Path(temporary, name)
                seconds[name] = in_new_process(export_seconds, tool, source, str(folders[name]), kind)
        for tool, name in 3 * [("oxtrace", "int4"), ("builder", "builder int4")]:
            shutil.rmtree(folders[name])
            again = in_new_process(export_seconds, tool, source, str(folders[name]), "int4")
            seconds[name] = min(seconds[name], again)
        heading("From the checkpoint to an int4 folder, after imports")
        faster("over the builder", seconds["int4"], seconds["builder int4"], 3)
        detail = f"the builder: {_peak(folders['builder int4']):.0f} MB"
        row("memory", _peak(folders["int4"]), "MB", at_most=2 * 49152 * 576 * 4 // 10**6, detail=detail)
        if os.environ.get("OXTRACE_LARGE"):
            large, folder = Path(temporary, "checkpoint"), Path(temporary, "large")
            largest = _zeros_like_llama_7b(large)
            took = in_new_process(export_seconds, "oxtrace", str(large), str(folder), "int4")
            row(
                "memory for 7B weights",
                _peak(folder),
                "MB",
                at_most=2 * largest // 10**6,
                detail=f"{took:.0f} s",
            )
        _compare_runs(folders)


if __name__ == "__main__":
    main()
