import numpy as np
import pytest

from t2r.compat import EVAL, PREDICT, TRAIN, tf
from t2r.errors import ConfigError, SpecError
from t2r.numerics.seeds import seeded
from t2r.preprocessors import ImagePreprocessor
from t2r.specs import ExtendedTensorSpec

NOISY = {"crop": (8, 8), "brightness": 0.2, "contrast": 0.2, "saturation": 0.2, "hue": 0.1}
# Each pixel holds its own row and column.
GRID = np.uint8(np.stack([*np.indices((12, 12)), np.full((12, 12), 99)], -1))


def run(images, mode, size=(8, 8), step=0, **options):
    """Preprocesses in a graph whose batch size is unknown, as an export does."""
    spec = ExtendedTensorSpec((*images.shape[1:-3], *size, images.shape[-1]), images.dtype)
    preprocessor = ImagePreprocessor(
        stored_size=images.shape[-3:-1],
        model_feature_specification_fn=lambda _: {"camera": spec},
        **options,
    )

    @tf.function(
        input_signature=[tf.TensorSpec([None, *images.shape[1:]], images.dtype)], autograph=False
    )
    def preprocess(batch):
        with seeded(1, step):
            return preprocessor.preprocess({"camera": batch}, None, mode)[0]["camera"]

    return preprocess(images).numpy()


def repeat(image, *counts):
    return np.broadcast_to(image, (*counts, *image.shape))


@pytest.mark.parametrize("mode", [EVAL, PREDICT])
def test_outside_training_the_crop_is_central_and_nothing_is_random(mode):
    np.testing.assert_array_equal(run(repeat(GRID, 2), mode, **NOISY), repeat(GRID[2:10, 2:10], 2))


def test_random_crops_are_true_crops_and_reach_every_place():
    crops = run(repeat(GRID, 300), TRAIN, crop=2 / 3)
    corners = [tuple(crop[0, 0, :2].tolist()) for crop in crops]
    assert set(corners) == set(np.ndindex(5, 5))
    for crop, (top, left) in zip(crops, corners, strict=True):
        np.testing.assert_array_equal(crop, GRID[top : top + 8, left : left + 8])


def test_a_resized_crop_in_training_is_one_that_evaluation_could_have_resized():
    image = np.random.default_rng(0).integers(256, size=(17, 16, 3), dtype=np.uint8)
    means = [image[top : top + 16].reshape(8, 2, 8, 2, 3).mean((1, 3)) for top in (0, 1)]
    crops = run(repeat(image, 20, 2), TRAIN, crop=(16, 16))
    errors = np.array([np.abs(crops - mean).max((1, 2, 3, 4)) for mean in means])
    assert errors.min(0).max() < 0.51
    assert set(errors.argmin(0)) == {0, 1}


def test_an_enlarged_crop_has_no_black_edge():
    assert run(np.full((50, 10, 13, 3), 200, np.uint8), TRAIN, (10, 13), crop=0.9).min() == 200


def test_a_windows_frames_are_treated_alike_and_the_step_is_the_seed():
    windows = repeat(GRID * 2, 4, 3)
    first = run(windows, TRAIN, step=5, **NOISY)
    np.testing.assert_array_equal(first[:, 0], first[:, 2])
    np.testing.assert_array_equal(first, run(windows, TRAIN, step=5, **NOISY))
    assert (first[0] != first[1]).any()
    assert (first != run(windows, TRAIN, step=6, **NOISY)).any()


@pytest.mark.parametrize("mode", [EVAL, PREDICT])
def test_halving_averages_colours_but_never_blends_depths(mode):
    colours = np.random.default_rng(0).integers(256, size=(1, 16, 16, 3), dtype=np.uint8)
    means = colours.reshape(1, 8, 2, 8, 2, 3).mean((2, 4))
    np.testing.assert_allclose(run(colours, mode), means, atol=0.5)
    stripes = np.uint16(np.indices((1, 16, 16, 1))[2] % 2 * 1000 + 500)
    assert set(run(stripes, mode).flat) <= {500, 1500}


def jittered(colour, **amount):
    return run(np.full((200, 8, 8, 3), colour, np.float32), TRAIN, **amount)[:, 0, 0]


def test_brightness_and_contrast_span_their_limits():
    shift = jittered([0.2, 0.5, 0.7], brightness=0.1) - [0.2, 0.5, 0.7]
    assert (shift.min(), shift.max()) == pytest.approx((-0.1, 0.1), abs=0.005)
    gain = (jittered([0.2, 0.6, 0.7], contrast=0.3) - 0.5) / [-0.3, 0.1, 0.2]
    assert (gain.min(), gain.max()) == pytest.approx((0.7, 1.3), abs=0.02)


@pytest.mark.parametrize("amount", [{"saturation": 0.5}, {"hue": 0.5}])
def test_saturation_and_hue_change_colour_but_not_luminance(amount):
    colours, luma = jittered([0.6, 0.5, 0.4], **amount), [0.299, 0.587, 0.114]
    np.testing.assert_allclose(colours @ luma, np.dot([0.6, 0.5, 0.4], luma), atol=1e-5)
    assert colours[:, 2].std() > 0.02


def test_depth_noise_is_relative_and_drops_pixels_in_training_alone():
    depths = np.full((50, 2, 8, 8, 1), 2.0, np.float32)
    noise = {"depth_stddev": 0.01, "depth_dropout": 0.25}
    noisy = run(depths, TRAIN, **noise)
    assert (noisy == 0).mean() == pytest.approx(0.25, abs=0.03)
    assert noisy[noisy > 0].std() == pytest.approx(0.02, rel=0.1)
    np.testing.assert_array_equal(noisy[:, 0], noisy[:, 1])
    np.testing.assert_array_equal(run(depths, EVAL, **noise), depths)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"keys": ["camara"]}, ConfigError, "Did you mean 'camera'"),
        ({"crop": (13, 8)}, SpecError, r"Cannot crop \(13, 8\) out of images of \(12, 12\)"),
        ({"crop": 8}, ConfigError, "a share in"),
        ({"brightness": 32}, ConfigError, r"must be in \[0, 1\]"),
    ],
)
def test_wrong_settings_are_refused(options, error, message):
    with pytest.raises(error, match=message):
        run(repeat(GRID, 1), TRAIN, **options)
