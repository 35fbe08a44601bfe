"""Exports the zoo's causal language models with their caches, and compares decoding with torch's.

    python benchmarks/decoders.py                      # all of them
    python benchmarks/decoders.py '*llama*' gpt2       # some model types
    python benchmarks/decoders.py --failed             # those that were not right the last time

Each model is saved as a checkpoint and exported from that folder. A padded batch then takes a prompt with an
empty cache, single tokens, and several tokens at once, to a length past the zoo's sliding windows. Its
first row takes the same steps in onnxruntime-genai. There, a batch of a long prompt and a short one must
fail, or give what the short one gives alone.
"""

import argparse
import collections
import fnmatch
import inspect
import json
import os
import tempfile
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
import transformers
from zoo import from_transformers
from zoo.__main__ import warm_up
from zoo.case import FirstOfEqualScores, Unrunnable, token_ids
from zoo.measure import RIGHT, TOLERANCE, UNRUNNABLE, error_of, explained, measured

import oxtrace.transformers

STEPS = 6, 1, 1, 4, 1  # the tokens of each call


def padded_batch() -> tuple[torch.Tensor, torch.Tensor]:
    """Ids and their mask. Of the prompts, one is whole, one padded on the left, and one on the right."""
    torch.manual_seed(2)
    ids = token_ids([3, sum(STEPS)])
    mask = torch.ones_like(ids)
    mask[1, :2] = mask[2, STEPS[0] - 2 : STEPS[0]] = 0
    return ids, mask


def _spans() -> Iterator[tuple[int, int]]:
    ends = np.cumsum(STEPS).tolist()
    return zip([0, *ends], ends, strict=False)


def decoded_by_torch(model: Any, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """The logits of the real tokens, with transformers' own cache and positions that skip the padding."""
    logits, cache = [], {}
    takes_positions = "position_ids" in inspect.signature(model.forward).parameters
    positions = (mask.cumsum(-1) - 1) * mask
    for module in model.modules():
        if own_positions := getattr(module, "create_position_ids_from_input_ids", None):
            positions = own_positions(ids.masked_fill(mask == 0, module.padding_idx), module.padding_idx)
    for start, end in _spans():
        inputs = {"input_ids": ids[:, start:end], "attention_mask": mask[:, :end], **cache}
        if any(all(x.is_linear) for x in cache.values()):  # a recurrent model's mask has only the new tokens
            inputs["attention_mask"] = mask[:, start:end]
        inputs |= {"position_ids": positions[:, start:end]} if takes_positions else {}
        with torch.no_grad(), FirstOfEqualScores():
            output = model(**inputs, use_cache=True)
        logits.append(output.logits)
        cache = {name: x for name, x in output.items() if isinstance(x, transformers.Cache)}
        if not cache:
            raise Unrunnable("it has no cache")
    return torch.cat(logits, 1)[mask.bool()]


def decoded_by_onnxruntime(model: str | bytes | Path, ids: torch.Tensor, mask: torch.Tensor) -> np.ndarray:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model, options)
    names = [x.name.replace("present.", "past_key_values.") for x in session.get_outputs()]
    state = {}
    for x in session.get_inputs()[2:]:
        shape = [{"batch": len(ids), "past": 0}.get(size, size) for size in x.shape]
        state[x.name] = np.zeros(shape, np.float16 if x.type == "tensor(float16)" else np.float32)
    logits = []
    for start, end in _spans():
        feeds = {"input_ids": ids[:, start:end].numpy(), "attention_mask": mask[:, :end].numpy(), **state}
        state = dict(zip(names, session.run(None, feeds), strict=True))
        logits.append(state.pop("logits"))
    return np.concatenate(logits, 1, dtype=np.float32)[mask.bool().numpy()]


def genai_error(folder: str | Path, model: Any) -> float:
    """Lets onnxruntime-genai take a prompt and then single tokens, and compares its logits with torch's."""
    import onnxruntime_genai as genai

    ids, mask = (x[:1] for x in padded_batch())
    loaded = genai.Model(str(folder))
    options = genai.GeneratorParams(loaded)
    options.set_search_options(max_length=sum(STEPS) + 3)
    generator, logits = genai.Generator(loaded, options), []
    for start, end in _spans():
        generator.append_tokens(ids[0, start:end].tolist())
        logits.append(generator.get_logits()[0, -1].copy())
    return error_of([np.stack(logits)], [decoded_by_torch(model, ids, mask)[np.cumsum(STEPS) - 1]])


def genai_batch_error(folder: str | Path) -> float | None:
    """What a longer neighbour changes in the logits after a short prompt. None if the model refuses that."""
    import onnxruntime_genai as genai

    loaded = genai.Model(str(folder))
    settings = json.loads(Path(folder, "genai_config.json").read_text(encoding="utf-8"))["model"]
    long, short = padded_batch()[0][:2].tolist()

    def logits_of(*prompts: list[int]) -> np.ndarray:
        options = genai.GeneratorParams(loaded)
        options.set_search_options(
            min_length=len(long) + 4, max_length=len(long) + 4, batch_size=len(prompts)
        )
        generator, logits = genai.Generator(loaded, options), []
        generator.append_tokens(np.array(prompts, np.int32))
        for _ in range(3):
            generator.generate_next_token()
            logits.append(generator.get_logits()[-1, -1].copy())
        return np.stack(logits)

    alone = logits_of(short[:3])
    try:
        padded = logits_of(long, short[:3] + [settings.get("pad_token_id", 0)] * (len(long) - 3))
    except RuntimeError as error:
        if "only prompts of one length" not in str(error):
            raise
        return None
    return error_of([padded], [torch.from_numpy(alone)])


def build(model_type: str) -> tuple[Any, torch.Tensor]:
    reasons = []
    for model in from_transformers.models(f"{model_type}+cache"):
        try:
            if isinstance(model, Exception):
                raise model
            if (expected := decoded_by_torch(model, *padded_batch())).isfinite().all():
                return model, expected
        except Exception as error:
            reasons.append(f"{type(error).__name__}: {error}")
    raise Unrunnable(reasons[0] if reasons else "torch gives a NaN")


def _checkpoint(model: Any, folder: str) -> Any:
    """The folder, or the model itself if transformers cannot read back what it saves."""
    try:
        model.save_pretrained(folder)
        again = type(model).from_pretrained(folder).state_dict()
        return folder if all(map(torch.equal, model.state_dict().values(), again.values())) else model
    except Exception:
        return model


def _has_fused_attention(graph: onnx.GraphProto) -> bool:
    return any(
        node.op_type.endswith("Attention") or any(_has_fused_attention(x.g) for x in node.attribute)
        for node in graph.node
    )


def outcome(case: tuple[Any, torch.Tensor]) -> dict[str, Any]:
    model, expected = case
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", oxtrace.transformers.ExportWarning)
        source, start = _checkpoint(model, f"{folder}/checkpoint"), time.process_time()
        try:
            oxtrace.transformers.export(source, folder)
        except Exception as error:
            return {"status": "raises", "detail": explained(error.__cause__ or error)}
        row = {"seconds": time.process_time() - start, "from a folder": source is not model}
        row["fused attention"] = _has_fused_attention(onnx.load(f"{folder}/model.onnx").graph)
        row["in onnxruntime-genai"] = os.path.exists(f"{folder}/genai_config.json")
        row["warnings"] = [str(x.message) for x in caught if x.category is oxtrace.transformers.ExportWarning]
        try:
            error = error_of([decoded_by_onnxruntime(f"{folder}/model.onnx", *padded_batch())], [expected])
            if row["in onnxruntime-genai"]:
                batch_error = genai_batch_error(folder)
                row["with gaps there"] = batch_error is not None
                error = max(error, genai_error(folder, model), batch_error or 0)
        except Exception as error:
            return row | {"status": "fails to run", "detail": explained(error)}
    return row | (
        {"status": RIGHT} if error <= TOLERANCE else {"status": "DIFFERS", "detail": f"{error:.2g}"}
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=["*"], help="model types, with *")
    parser.add_argument("--failed", action="store_true", help="only those that failed the last time")
    parser.add_argument("--results", type=Path, default=Path("build/decoders.jsonl"))
    options = parser.parse_args()
    os.environ["HF_HUB_OFFLINE"] = "1"
    warnings.simplefilter("ignore")
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)
    warm_up()
    options.results.parent.mkdir(parents=True, exist_ok=True)
    with options.results.open("a+", encoding="utf-8") as file:
        file.seek(0)
        rows = {row["name"]: row for row in map(json.loads, file)}
        names = sorted(name.removesuffix("+cache") for name in from_transformers.names() if "+" in name)
        for name in names:
            is_settled = options.failed and rows.get(name, {}).get("status") in (RIGHT, UNRUNNABLE)
            if not is_settled and any(fnmatch.fnmatch(name, pattern) for pattern in options.patterns):
                rows[name] = row = {"name": name} | measured(name, build, outcome)
                print(json.dumps(row), file=file, flush=True)
                print(f"{name}: {row['status']}", row.get("detail", ""), flush=True)
    counts = collections.Counter(row["status"] for row in rows.values())
    right, runnable = [x for x in rows.values() if x["status"] == RIGHT], counts.total() - counts[UNRUNNABLE]
    print(f"{len(right)} of {runnable} right ({len(right) / max(runnable, 1):.1%}); {dict(counts)}")
    for feature in "from a folder", "fused attention", "in onnxruntime-genai", "with gaps there":
        print(f"  {sum(row.get(feature, False) for row in right)} of those {feature}")


if __name__ == "__main__":
    main()
