import os

import pytest
from hypothesis import settings

os.environ["DO_NOT_TRACK"] = "true"  # before a test imports MLflow, whose telemetry is on by default
settings.register_profile("quick", max_examples=30, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests neither read nor fill the user's cache, and never log to the user's tracking server."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DA_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("DA_PRECISION", "float32")  # oracles are exact on every processor; bfloat16 has tests of its own
        for name in [name for name in os.environ if name.startswith("MLFLOW_")]:
            patch.delenv(name)
        yield


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    """A local timm folder with a small untrained network, so that tests download nothing."""
    import timm
    import torch

    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("encoder")
    timm.models.save_for_hf(timm.create_model("test_resnet", zero_init_last=False), folder, safe_serialization=True)
    return folder
