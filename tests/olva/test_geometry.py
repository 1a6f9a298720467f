import itertools

import nibabel
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from olva import InputError, load
from olva.default.sliding_window import Prediction, search
from olva.io.nifti import Volume
from olva.preprocessing.augmentation import augmented, one_hot
from olva.preprocessing.geometry import PLANES, Axes, Grid, Window, choose_frame
from olva.preprocessing.intensities import is_ct, normalised, tissue_range
from olva.preprocessing.slices import Stack, balanced, stored
from olva.recipes import Augmentation
from olva.synthetic import MODALITIES, Modality, phantom
from scipy.spatial.transform import Rotation

ORIENTATIONS = [
    np.column_stack([order, signs])
    for order in itertools.permutations(range(3))
    for signs in itertools.product((1, -1), repeat=3)
]
GRID = Grid(frame=PLANES["axial"].tolist(), size=64, window_mm=160, gap_mm=10)


def saved(folder, image):
    image.to_filename(folder / "scan.nii")
    return Volume.open(folder / "scan.nii")


def header(shape, matrix):
    return Volume("scan", None, shape, nibabel.affines.from_matvec(np.asarray(matrix, dtype=float)))


def dice(a, b):
    return np.mean([200 * np.sum((a == k) & (b == k)) / (np.sum(a == k) + np.sum(b == k)) for k in np.unique(b[b > 0])])


@pytest.fixture(scope="module")
def model(trained):
    return load(trained)


@pytest.mark.parametrize("tilt", [0, 0.3])
def test_axis_order_and_flips_do_not_change_the_mask_in_world_space(model, tmp_path, tilt):
    voxels, truth, affine = phantom(MODALITIES["mr"], 99)
    affine[:3] = Rotation.from_rotvec([tilt, 0, 0]).as_matrix() @ affine[:3]
    scan = nibabel.Nifti1Image(voxels[3:, :-5], affine)
    expected, _ = model.segment(saved(tmp_path, scan))
    assert dice(expected, truth[3:, :-5]) > 80
    for orientation in ORIENTATIONS[bool(tilt) :: 2]:
        turned = saved(tmp_path, scan.as_reoriented(orientation))
        turned.mask_image(model.segment(turned)[0]).to_filename(tmp_path / "mask.nii")
        mask = nibabel.as_closest_canonical(nibabel.load(tmp_path / "mask.nii"))
        np.testing.assert_array_equal(mask.dataobj, expected)
        np.testing.assert_allclose(mask.affine, affine, atol=1e-3)


def test_a_finer_scan_with_thin_slices_is_segmented_as_well(model, tmp_path):
    voxels, truth, affine = phantom(Modality(**vars(MODALITIES["mr"]) | {"shape": (150, 110, 50)}), 99)
    assert dice(model.segment(saved(tmp_path, nibabel.Nifti1Image(voxels, affine)))[0], truth) > 80


def test_anatomy_is_found_off_centre_in_a_wide_scan(model, tmp_path):
    voxels, truth, affine = phantom(MODALITIES["mr"], 99)
    margins = ((70, 4), (10, 45), (0, 0))
    wide = nibabel.Nifti1Image(np.pad(voxels, margins, constant_values=20), affine)
    assert dice(model.segment(saved(tmp_path, wide))[0], np.pad(truth, margins)) > 80


@pytest.mark.parametrize(("axis", "count"), [(0, 2), (1, 3)])
def test_every_organ_of_a_wide_scan_is_segmented(model, tmp_path, axis, count):
    scans, truths, affines = zip(*(phantom(MODALITIES["mr"], seed) for seed in range(count)), strict=True)
    mask, _ = model.segment(saved(tmp_path, nibabel.Nifti1Image(np.concatenate(scans, axis), affines[0])))
    assert min(map(dice, np.split(mask, count, axis), truths)) > 75


def test_an_organ_that_the_window_cuts_is_followed_beyond_it_however_implausible():
    window = Window.centred(header((400, 160, 1), np.eye(3)), GRID)
    voxels = np.zeros((1, 160, 400), np.float32)
    voxels[0, 70:90, 20:380], scores = 1, itertools.chain([90], itertools.repeat(10))

    def bright(stack, rows):
        score = next(scores)
        return Prediction(one_hot(stack.image[rows, 0] > 0, 2), score, torch.full((2,), float(score)), None)

    centres = [found.centre[1] for found in search(window, [voxels], bright, [1], "scan")]
    assert all(np.abs(np.subtract(centres, column)).min() <= 80 for column in range(20, 380))


@pytest.mark.parametrize(("shaped", "kept"), [([1], 1), ([], 2)])
def test_a_separate_implausible_piece_is_kept_only_if_it_has_no_shape_to_judge(shaped, kept, caplog):
    window = Window.centred(header((480, 160, 1), np.eye(3)), GRID)
    voxels = np.zeros((1, 160, 480), np.float32)
    voxels[0, 50:110, 50:110] = voxels[0, 75:85, 400:410] = 1

    def by_size(stack, rows):
        score = float((marked := stack.image[rows, 0] > 0).sum()) / 10
        return Prediction(one_hot(marked, 2), score, torch.full((2,), score), None)

    assert len(list(search(window, [voxels], by_size, shaped, "scan"))) == kept
    assert ("left out" in caplog.text) == (kept == 1)


def test_a_scan_a_little_wider_than_the_window_loses_no_margin():
    window = Window.centred(header((174, 170, 1), np.eye(3)), GRID)
    assert window.restore(one_hot(torch.ones(1, 64, 64), 2)).all()


def test_sampling_puts_each_pixel_where_the_affine_says():
    window = Window.centred(header((100, 200, 5), np.diag([2, 1, 9])), GRID)
    x, y, _ = np.meshgrid(np.arange(100) * 2.0, np.arange(200.0), np.arange(5), indexing="ij")
    along = 78.75 - 2.5 * np.arange(64)  # from the window's centre; rows run back and columns run left
    np.testing.assert_allclose(window.sample(window.axes.turn(x))[2, 7], 99 + along, atol=0.15)
    np.testing.assert_allclose(window.sample(window.axes.turn(y))[2, :, 7], 99.5 + along, atol=0.15)


@given(st.sampled_from(ORIENTATIONS))
def test_a_mask_on_the_grids_own_spacing_survives_the_round_trip(orientation):
    classes = np.random.default_rng(0).integers(3, size=(60, 64, 4), dtype=np.uint8)
    image = nibabel.Nifti1Image(classes, np.diag([2.5, 2.5, 7, 1])).as_reoriented(orientation)
    window, voxels = Window.centred(header(image.shape, image.affine[:3, :3]), GRID), np.asarray(image.dataobj)
    back = window.restore(one_hot(window.sample_classes(window.axes.turn(voxels)), 3))
    np.testing.assert_array_equal(window.axes.turn_back(back), voxels)


@pytest.mark.parametrize(
    ("spacing", "plane", "across"),
    [((1, 5, 1), "thickest", 1), ((5, 1, 1), "thickest", 0), ((1, 1, 1), "thickest", 2), ((1, 1, 5), "coronal", 1)],
)
def test_the_slicing_plane(spacing, plane, across):
    scan = header((9, 9, 9), np.diag(spacing))
    assert Axes.of(scan, choose_frame([scan], plane)).order[0] == across


def test_oblique_stacks_on_both_sides_of_45_degrees_are_all_sliced_across_their_thick_axis():
    turns = Rotation.from_euler("x", [[35], [42], [50], [58]], degrees=True).as_matrix()
    scans = [header((9, 9, 9), turn @ np.diag([1, 1, 8])) for turn in turns]
    frame = choose_frame(scans, "thickest")
    assert {(*axes.order, *axes.signs) for axes in (Axes.of(scan, frame) for scan in scans)} == {(2, 1, 0, 1, -1, -1)}


@pytest.mark.parametrize("about", "xyz")
def test_at_exactly_45_degrees_storage_order_does_not_choose_the_axes(about):
    turn = Rotation.from_euler(about, 45, degrees=True).as_matrix().astype(np.float32)
    orders = itertools.permutations(range(3))
    first, *others = (Axes.of(header((9, 9, 9), turn[:, order]), PLANES["axial"]).directions for order in orders)
    np.testing.assert_allclose(others, [first] * 5, atol=1e-6)


def test_a_header_in_the_wrong_unit_is_refused():
    with pytest.raises(InputError, match="unit"):
        Window.centred(header((64, 64, 8), np.diag([0.0025, 0.0025, 0.01])), GRID)


def test_mr_gain_and_ct_bone_do_not_change_the_normalised_scan():
    def seen(voxels, affine):
        window = Window.centred(header(voxels.shape, affine[:3, :3]), GRID)
        return normalised(window.axes.turn(tissue_range(voxels.astype(np.float32))), window)

    mr, _, affine = phantom(MODALITIES["mr"], 0)
    torch.testing.assert_close(seen(mr * 7.0, affine), seen(mr, affine), atol=1e-4, rtol=0)
    ct, _, affine = phantom(MODALITIES["ct"], 0)
    bone, metal = ct.copy(), ct.copy()
    bone[:10], metal[:10] = 900, 3000
    torch.testing.assert_close(seen(bone, affine), seen(metal, affine))


def test_ct_saved_without_a_sign_is_clipped_as_ct_and_mr_at_no_gain_is():
    ct = phantom(MODALITIES["ct"], 0)[0].astype(np.float32)
    ct[:10] = np.random.default_rng(0).normal(-100, 45, ct[:10].shape).round()  # the fat under the skin
    np.testing.assert_array_equal(tissue_range(ct + 1024), ct.clip(-250, 650))
    mr = phantom(MODALITIES["mr"], 0)[0].astype(np.float32)
    assert all(np.array_equal(tissue_range(gain * mr), gain * mr) for gain in np.geomspace(0.5, 6, 60))


def test_signed_mr_is_not_taken_for_ct():
    assert not is_ct(np.random.default_rng(0).normal(100, 600, (20, 20, 20)))


def test_neighbours_never_come_from_another_scan():
    stacks = [Stack(torch.arange(4.0).view(4, 1, 1) + 10 * gap, gap) for gap in (1, 2)]
    with stored(stacks) as slices:
        triples, _ = slices.take(torch.tensor([0, 3, 4, 6]))
    assert triples.flatten(1).tolist() == [[10, 10, 11], [12, 13, 13], [20, 20, 22], [20, 22, 23]]


def test_rare_structures_fill_two_thirds_of_the_draws():
    assert balanced(torch.arange(100) < 3)[:3].sum().item() == pytest.approx(2 / 3)


def test_augmentation_moves_scan_and_mask_together():
    torch.manual_seed(0)
    classes = torch.randint(2, (4, 64, 64))
    plain = Augmentation(repaint=0, contrast=0, artefacts=False)
    x, masks = augmented(classes[:, None].float().expand(-1, 3, -1, -1), classes, 2, plain)
    torch.testing.assert_close(x[:, 1], masks[:, 1])
    assert not torch.allclose(x[:, 1], classes.float(), atol=0.5)
