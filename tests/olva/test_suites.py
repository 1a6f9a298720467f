from pathlib import Path

import pytest
from da_bench.datasets import Request, builder
from da_bench.suites import load_suite
from da_core.settings import merged, resolve
from olva import InputError, Options
from olva.io.layouts import read_labelled
from olva.recipes import RECIPES


@pytest.mark.parametrize(
    "name", ["quick", "real", str(Path(__file__).parents[2] / "benchmarks/studies/olva_sweeps.toml")]
)
def test_a_suites_runs_share_their_baselines_grid_and_schedule(name):
    for benchmark in load_suite(name).narrowed(["olva"]).benchmarks:
        recipes = [
            resolve(
                RECIPES, Options(recipe=r, settings=merged(benchmark.settings, benchmark.recipe_settings.get(r, {})))
            )
            for r in (benchmark.baseline, *benchmark.recipes)
        ]
        assert len({(recipe.slicing, recipe.augmentation, recipe.source) for recipe in recipes}) == 1


def test_a_task_takes_the_scans_that_its_options_name(world, tmp_path):
    options = {"source": [2, 3], "target": [1, 2], "test": [3, 3]}
    files = builder("volumes")(Request(world, "source", "target", options, tmp_path / "task"))
    assert read_labelled(files.source).inputs.ids == ["phantom001.nii.gz", "phantom002.nii.gz"]
    assert [path.resolve() for path in read_labelled(files.test).labels] == [world / "target/labels/phantom002.nii.gz"]
    with pytest.raises(InputError, match="among the 3 scans"):
        builder("volumes")(Request(world, "source", "target", options | {"test": [3, 4]}, tmp_path / "other"))
