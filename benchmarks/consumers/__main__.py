"""Prints how many cases each consumer gets right. Fails if only the exporter's file passes one."""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from consumers import files
from consumers.loaders import CONSUMERS
from consumers.outcome import FAILS, IMPOSSIBLE, REFUSED, RIGHT
from consumers.programs import BROKEN, PROGRAMS

ARCHITECTURES = "bert gpt2 llama t5 vit resnet convnext mobilenet_v2 wav2vec2"
MODELS = [f"transformers/{name}" for name in ARCHITECTURES.split()]
QUICK = ["padded_attention", "tied_layer", "repeated_heads", "positions", "convolution"]
# tract takes no computed padding. The exporter's file has that of even sizes, and is wrong for odd ones.
SPECIALIZED = {("tract", "transformers/mobilenet_v2")}
WRITERS = "oxtrace", "exporter"


def outcomes(path: Path, consumer: str) -> list[list[str]]:
    if not path.exists():
        return [[REFUSED, "there is no file"]] * 3
    return json.loads(path.with_suffix(f".{consumer}.json").read_bytes())["outcomes"]


def row(consumer: str, folders: dict[str, Path], faults: list[str]) -> tuple[int, int]:
    counts, guards = dict.fromkeys(WRITERS, 0), set()
    for name, folder in folders.items():
        found = {writer: outcomes(folder / f"{writer}.onnx", consumer) for writer in WRITERS}
        misses = {writer: [x for x in found[writer][:2] if x[0] != RIGHT] for writer in WRITERS}
        for writer in WRITERS:
            counts[writer] += not misses[writer]
        if misses["oxtrace"] and not misses["exporter"] and (consumer, name) not in SPECIALIZED:
            faults.append(f"{consumer}, {name}: {': '.join(misses['oxtrace'][0])[:400]}")
        if name in BROKEN and not misses["oxtrace"]:
            guards.add(status := found["oxtrace"][2][0])
            if status not in (FAILS, IMPOSSIBLE):
                faults.append(f"{consumer}, {name}: a broken guard gives a likely result")
    print(
        f"| {consumer} | {counts['oxtrace']} | {counts['exporter']} | {', '.join(sorted(guards))} |",
        flush=True,
    )
    return counts["oxtrace"], counts["exporter"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m consumers", description=__doc__)
    parser.add_argument("python", help="of the environment that has the consumers")
    parser.add_argument("cases", nargs="*", help="names of programs, or of the zoo's models")
    parser.add_argument("--quick", action="store_true", help="only a few programs")
    parser.add_argument("--consumer", action="append", choices=CONSUMERS)
    parser.add_argument("--folder", type=Path, default=Path("build/consumer-cases"))
    options = parser.parse_intermixed_args()
    names = options.cases or (QUICK if options.quick else [*PROGRAMS, *MODELS])
    folders = {name: options.folder / name.rpartition("/")[2] for name in names}
    for name, folder in folders.items():
        files.write(name, folder)
    paths = [path for folder in folders.values() for path in folder.glob("*.onnx")]
    print(
        f"| consumer | ours, of {len(names)} | the exporter's | a broken guard |\n| --- | --- | --- | --- |"
    )
    faults: list[str] = []
    counts = []
    for consumer in options.consumer or CONSUMERS:
        command = [options.python, "-m", "consumers.column", consumer, *paths]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        counts.append(row(consumer, folders, faults))
    print("| all | {} | {} | |".format(*map(sum, zip(*counts, strict=True))))
    sys.exit("\n".join(faults) or None)


main()
