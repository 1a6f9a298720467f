"""These tests run inside an interpreter that has detectron2; see `test_environment.py`."""

import irg_sfod
import pytest
from irg_sfod.synthetic import write_domain


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DA_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("IRG_SFOD_PYTHON", raising=False)
        yield


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    """Synthetic domains, and `model`, trained on the clear one."""
    root = tmp_path_factory.mktemp("world")
    write_domain(root / "clear", 100, fog=False, seed=0)
    write_domain(root / "fog", 100, fog=True, seed=1)
    write_domain(root / "test", 150, fog=True, seed=2)
    write_domain(root / "few", 3, fog=False, seed=3)
    options = irg_sfod.Options(settings={"training": {"size": 96, "steps": 90}})
    irg_sfod.train(root / "clear", root / "model", options=options)
    return root
