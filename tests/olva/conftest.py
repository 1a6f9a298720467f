import pytest
from olva import Options, train
from olva.synthetic import MODALITIES, write_scans


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    folder = tmp_path_factory.mktemp("phantoms")
    for seed, (name, modality, count) in enumerate([("source", "mr", 5), ("target", "ct", 3), ("test", "mr", 2)]):
        write_scans(folder / name, count, MODALITIES[modality], seed)
    return folder


@pytest.fixture(scope="session")
def trained(world):
    """A source-only model that is good enough on the source's modality for its masks to mean something."""
    settings = {"slicing": {"size": 64}, "source": {"steps": 120}, "augmentation": {"contrast": 0.1}}
    train(world / "source", world / "model", options=Options(settings=settings))
    return world / "model"
