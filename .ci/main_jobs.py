"""For `installs`: check what came in with one package, then run its command in the current folder."""

import subprocess
import sys
from importlib.metadata import distributions
from pathlib import Path

import numpy as np

ENCODER = "encoder = { name = 'encoder', size = 32 }"


def run(line: str, settings: str = "") -> None:
    Path("brief.toml").write_text(settings)
    subprocess.run(line.split() + ["--config", "brief.toml"] * bool(settings), check=True)


def write_embeddings() -> None:
    random, y = np.random.default_rng(0), np.arange(90) % 3
    source, target = 2 * random.normal(size=(3, 20))[y] + random.normal(size=(2, 90, 20))
    np.savez("source.npz", x=source, y=y)
    np.savez("target.npz", x=target + 1, y=y)


def write_encoder() -> None:
    import timm

    timm.models.save_for_hf(timm.create_model("test_resnet"), "encoder", safe_serialization=True)


def classifier(name: str) -> str:
    """On images, so that the encoder's libraries are needed too."""
    from PIL import Image

    write_encoder()
    random = np.random.default_rng(0)
    for index in range(48):
        (folder := Path("source" if index < 24 else "target", "ab"[index % 2])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 100 + 150 * (index % 2), (32, 32, 3), np.uint8)).save(
            folder / f"{index}.png"
        )
    run(f"{name} adapt --source source --target target --out model", ENCODER)
    run(f"{name} predict model target --out found.csv")
    return "found.csv"


def gues(name: str) -> str:
    from gues.synthetic import CAMERAS, write_fundi

    write_encoder()
    for seed, site in enumerate(CAMERAS):
        write_fundi(Path(site), 50, CAMERAS[site], seed)
    run("gues train --source hospital --out grader", ENCODER)
    run("gues adapt --model grader --target clinic --out model --predictions found.csv")
    return "found.csv"


def olva(name: str) -> str:
    from olva.synthetic import MODALITIES, write_scans

    for seed, modality in enumerate(MODALITIES):
        write_scans(Path(modality), 2, MODALITIES[modality], seed)
    run("olva adapt --source mr --target ct --out model", "slicing.size = 64\nsource.steps = 2\nadaptation.steps = 2")
    run("olva predict model ct --out found")
    return "found/phantom000.nii.gz"


def irg_sfod(name: str) -> str:
    from irg_sfod.synthetic import write_domain

    write_domain(Path("fog"), 16, fog=True)
    model = Path("../clone/tests/fixtures/irg-sfod/model")
    run(f"irg-sfod adapt --model {model} --target fog --out model", "teaching = { epochs = 1, steps = 2 }")
    run("irg-sfod predict model fog --out found.csv")
    return "found.csv"


def da_bench(name: str) -> str:
    write_embeddings()
    run("da-bench list")
    run("da-bench run --source source.npz --target target.npz --method fomo-shift")
    return "da-bench-results"


JOBS = {
    "fomo-shift": classifier,
    "noisy-unida": classifier,
    "gues": gues,
    "olva": olva,
    "irg-sfod": irg_sfod,
    "da-bench": da_bench,
}


def main(name: str) -> None:
    installed = {found.name.lower().replace("_", "-"): found for found in distributions()}
    ours = {*JOBS, "da-core"}
    wanted = ours if name == "da-bench" else {name, "da-core"}
    present = {other for other in installed if other in ours or (name != "da-bench" and other.startswith("mlflow"))}
    if present != wanted:
        sys.exit(f"expected {sorted(wanted)}, found {sorted(present)}")
    if strangers := [other for other in wanted if not installed[other].read_text("direct_url.json")]:
        sys.exit(f"{strangers} came from an index, not from this repository")
    if not Path(result := JOBS[name](name)).exists():
        sys.exit(f"{name} wrote no {result}")


if __name__ == "__main__":
    main(sys.argv[1])
