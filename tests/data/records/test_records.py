import gzip
import io
import types

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from t2r.compat import EVAL, TRAIN, tf
from t2r.data import (
    DefaultConstantInputGenerator,
    DefaultRandomInputGenerator,
    DefaultRecordInputGenerator,
    WeightedRecordInputGenerator,
    order,
)
from t2r.data.records import table
from t2r.data.records.encoding import encode_example
from t2r.data.records.parsing import parse_records
from t2r.errors import ConfigError, DataError, SpecError
from t2r.preprocessors import NoOpPreprocessor
from t2r.specs import ExtendedTensorSpec as Spec
from t2r.specs import TensorSpecStruct, make_random_numpy
from tests.support import feature, write_records

ID = {"id": Spec((), tf.int64)}


def batches(generator, specs, mode=EVAL, count=-1, **params):
    preprocessor = NoOpPreprocessor(lambda _: specs, lambda _: None)
    generator.set_specification_from_model(types.SimpleNamespace(preprocessor=preprocessor), mode)
    dataset = generator.create_dataset_input_fn(mode)({"seed": 1, **params})
    return [features for features, _ in dataset.take(count).as_numpy_iterator()]


def ids(*arguments, **params):
    return [int(each) for batch in batches(*arguments, **params) for each in batch["id"]]


def numbered(path, numbers, compression=""):
    return write_records(path, ({"id": number} for number in numbers), compression)


@pytest.fixture
def mixed_folder(tmp_path):
    """50 records; the names say nothing true about the compression."""
    numbered(tmp_path / "a.gz", range(20))
    numbered(tmp_path / "b.tfrecord", range(20, 37), "GZIP")
    numbered(tmp_path / "c", range(37, 50), "ZLIB")
    (tmp_path / "empty").touch()
    (tmp_path / "README.md").write_text("notes")
    return tmp_path


def test_evaluation_sees_each_example_once_from_a_folder_a_glob_or_a_list(mixed_folder):
    listed = [mixed_folder / name for name in ("a.gz", "b.tfrecord", "c")]
    for patterns in (mixed_folder, f"{mixed_folder}/[abc]*", listed, ",".join(map(str, listed))):
        assert ids(DefaultRecordInputGenerator(patterns, batch_size=8), ID) == list(range(50))


def test_a_record_whose_length_spells_the_gzip_magic_is_read_as_plain(tmp_path):
    path = write_records(tmp_path / "r", [{"id": 7, "pad": b"x" * (0x8B1F - 38)}])
    assert (tmp_path / "r").read_bytes()[:2] == b"\x1f\x8b"
    assert ids(DefaultRecordInputGenerator(path), ID) == [7]


@pytest.mark.parametrize("cache_mb", [0, 1])
def test_training_resumes_mid_stream_whatever_is_cached(mixed_folder, monkeypatch, cache_mb):
    monkeypatch.setattr(table, "_BLOCK_BYTES", 200)
    monkeypatch.setattr(table, "_COMPRESSED_BLOCK_BYTES", 200)
    monkeypatch.setattr(table, "_WINDOW_RECORDS", 20)
    whole = ids(DefaultRecordInputGenerator(mixed_folder, batch_size=4), ID, TRAIN, 40)
    assert sorted(whole[:50]) == sorted(whole[50:100]) == list(range(50))
    assert whole[:50] != whole[50:100]
    generator = DefaultRecordInputGenerator(mixed_folder, batch_size=4, cache_mb=cache_mb)
    assert ids(generator, ID, TRAIN, 23, start_step=17) == whole[17 * 4 :]
    assert len(ids(generator, ID, TRAIN, 1, start_step=10**12)) == 4  # Replaying would never end.


@settings(max_examples=10)
@given(st.lists(st.integers(1, 5), min_size=1, max_size=6), st.integers(1, 4), st.integers(0, 60))
def test_any_start_is_a_suffix_of_the_stream_and_each_epoch_is_a_permutation(sizes, width, start):
    shuffle, total = order.BlockShuffle(np.array(sizes), width, seed=3), sum(sizes)
    (whole,) = shuffle.batches_of_numbers(0, 100).take(1).as_numpy_iterator()
    (rest,) = shuffle.batches_of_numbers(start, 100 - start).take(1).as_numpy_iterator()
    assert list(rest) == list(whole[start:])
    assert sorted(whole[total : 2 * total]) == list(range(total))


def test_workers_read_disjoint_shares(mixed_folder):
    generator = DefaultRecordInputGenerator(mixed_folder, batch_size=5)
    first, second = (
        set(ids(generator, ID, TRAIN, 10, shard_index=i, num_shards=2)) for i in (0, 1)
    )
    assert sorted([*first, *second]) == list(range(50))


def test_weights_set_each_source_s_share_and_resume_is_exact(tmp_path):
    paths = [numbered(tmp_path / str(n), range(100 * n, 100 * n + 9)) for n in range(3)]
    generator = WeightedRecordInputGenerator(paths, [1, 0, 3], batch_size=4)
    whole = ids(generator, ID, TRAIN, 25)
    assert np.bincount(np.array(whole) // 100).tolist() == [25, 0, 75]
    assert ids(generator, ID, TRAIN, 18, start_step=7) == whole[28:]
    with pytest.raises(ConfigError, match="each of the 3"):
        WeightedRecordInputGenerator(paths, [1, 2])


def test_datasets_of_equal_length_stay_side_by_side(tmp_path):
    files = {
        "a": numbered(tmp_path / "a", range(9)),
        "b": numbered(tmp_path / "b", range(10, 19), "GZIP"),
    }
    specs = {key: Spec((), tf.int64, "id", dataset_key=key) for key in files}
    for batch in batches(
        DefaultRecordInputGenerator(dataset_map=files, batch_size=4), specs, TRAIN, 5
    ):
        assert (batch["b"] - batch["a"] == 10).all()
    with pytest.raises(ConfigError, match="dataset keys"):
        batches(DefaultRecordInputGenerator(files["a"]), specs)


def encoded(array, form):
    buffer = io.BytesIO()
    Image.fromarray(array).save(buffer, form)
    return buffer.getvalue()


def test_images_decode_as_pillow_wrote_them(tmp_path):
    colour = np.random.default_rng(0).integers(256, size=(4, 6, 3), dtype=np.uint8)
    depth = np.arange(24, dtype=np.uint16).reshape(4, 6) * 2000
    grey = np.full((8, 8, 3), 77, np.uint8)
    record = {"c": encoded(colour, "PNG"), "d": encoded(depth, "PNG"), "j": encoded(grey, "JPEG")}
    specs = {
        "c": Spec((4, 6, 3), tf.uint8, data_format="png"),
        "d": Spec((4, 6, 1), tf.uint16, data_format="PNG"),
        "j": Spec((8, 8, 3), tf.uint8, data_format="jpeg"),
    }
    (batch,) = batches(DefaultRecordInputGenerator(write_records(tmp_path / "r", [record])), specs)
    for key, image in {"c": colour, "d": depth[..., None], "j": grey}.items():
        np.testing.assert_array_equal(batch[key][0], image)


def test_variable_lengths_are_padded_and_absent_optional_fields_left_out(tmp_path):
    path = write_records(tmp_path / "r", [{"v": [1.0]}, {"v": [2.0, 3.0, 4.0]}, {}])
    specs = {
        "fixed": Spec((2,), tf.float32, "v", varlen_default_value=-1),
        "longest": Spec((None,), tf.float32, "v", varlen_default_value=0),
        "absent": Spec((2,), tf.float32, is_optional=True),
    }
    (batch,) = batches(DefaultRecordInputGenerator(path), specs)
    assert {key: value.tolist() for key, value in batch.items()} == {
        "fixed": [[1, -1], [2, 3], [-1, -1]],
        "longest": [[1, 0, 0], [2, 3, 4], [0, 0, 0]],
    }


def test_sequences_are_padded_and_their_lengths_given(tmp_path):
    with tf.io.TFRecordWriter(str(tmp_path / "r")) as writer:
        for steps in ([[1, 2]], [[3, 4], [5, 6]]):
            lists = {"feature_list": {"s": tf.train.FeatureList(feature=list(map(feature, steps)))}}
            context = {"feature": {"id": feature(len(steps))}}
            writer.write(
                tf.train.SequenceExample(context=context, feature_lists=lists).SerializeToString()
            )
    specs = ID | {"s": Spec((2,), tf.int32, is_sequence=True), "s_length": Spec((), tf.int64)}
    (batch,) = batches(DefaultRecordInputGenerator(tmp_path), specs)
    assert batch["s"].tolist() == [[[1, 2], [0, 0]], [[3, 4], [5, 6]]]
    assert batch["s_length"].tolist() == batch["id"].tolist() == [1, 2]


plain_specs = st.builds(
    Spec,
    st.lists(st.integers(1, 3), max_size=2),
    st.sampled_from([tf.float32, tf.int32, tf.uint8, tf.bool, tf.string]),
    is_sequence=st.booleans(),
)
image_specs = st.builds(
    Spec,
    st.just((2, 3, 2, 1)),
    st.just(tf.uint16),
    is_sequence=st.booleans(),
    data_format=st.just("png"),
)


@given(st.dictionaries(st.sampled_from(["a", "b/c", "d"]), plain_specs | image_specs, min_size=1))
def test_parsing_undoes_encoding(specs):
    specs = TensorSpecStruct(specs)
    example = make_random_numpy(specs, None, seed=0)
    parsed = parse_records(specs, {"": tf.constant([encode_example(specs, example)[""]])})
    for key, value in example.items():
        np.testing.assert_array_equal(parsed[key].numpy()[0], value)


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        ({"poses": [1, 2]}, r"arm/p \(field 'pose'\): missing.*Did you mean 'poses'"),
        ({"pose": [1, 2, 3]}, "expected 2 values.*found 3"),
        ({"pose": [1.0, 2.0]}, "expected uint8.*found float_list"),
        ({"pose": [1, 300]}, "300 do not fit uint8"),
    ],
)
def test_a_bad_record_is_named_with_its_file_and_key(tmp_path, bad, words):
    write_records(tmp_path / "a", [{"pose": [1, 2]}] * 3)
    write_records(tmp_path / "b", [{"pose": [1, 2]}] * 5 + [bad])
    generator = DefaultRecordInputGenerator(tmp_path)
    with pytest.raises(tf.errors.InvalidArgumentError):
        batches(generator, {"arm/p": Spec((2,), tf.uint8, "pose")})
    with pytest.raises(DataError, match=rf"(?s){tmp_path}/b: record 5 .*{words}"):
        generator.explain_failure()


@pytest.mark.parametrize(
    ("data", "words"),
    [(b"junk", "not a png"), (encoded(np.zeros((3, 3), np.uint8), "PNG"), r"found \(3, 3, 1\)")],
)
def test_a_bad_image_is_named(tmp_path, data, words):
    generator = DefaultRecordInputGenerator(write_records(tmp_path / "r", [{"i": data}]))
    with pytest.raises(DataError, match=words):
        batches(generator, {"i": Spec((2, 2, 1), tf.uint8, data_format="png")})


@settings(max_examples=15)
@given(st.integers(0, 309), st.booleans())
def test_any_flipped_bit_or_cut_names_the_record(tmp_path_factory, position, cut):
    path = tmp_path_factory.mktemp("damaged") / "r"
    numbered(path, range(10))
    data = bytearray(path.read_bytes())
    assert len(data) == 310
    if cut:
        data = data[: position + (position % 31 == 0)]  # Never between two records.
    else:
        data[position] ^= 4
    path.write_bytes(data)
    generator = DefaultRecordInputGenerator(path)
    with pytest.raises(DataError, match=f"{path}.* record {position // 31} "):
        try:
            batches(generator, ID)
        except tf.errors.OpError:
            generator.explain_failure()


def test_a_gzip_file_without_its_end_is_corrupt(tmp_path):
    numbered(tmp_path / "r", range(10))
    (tmp_path / "r").write_bytes(gzip.compress((tmp_path / "r").read_bytes())[:-8])
    with pytest.raises(DataError, match="cut short"):
        batches(DefaultRecordInputGenerator(tmp_path), ID)


def test_missing_or_too_little_data_is_named(tmp_path):
    path = numbered(tmp_path / "r", range(3))
    with pytest.raises(DataError, match=r"No record file matches '.*typo\*'"):
        batches(DefaultRecordInputGenerator([path, f"{tmp_path}/typo*"]), ID)
    with pytest.raises(DataError, match=f"{path}: 3 records, fewer than one batch of 4"):
        batches(DefaultRecordInputGenerator(path, batch_size=4), ID, TRAIN, 1)
    with pytest.raises(SpecError, match="varlen_default_value"):
        batches(DefaultRecordInputGenerator(path), {"id": Spec((None,), tf.int64)})


def test_synthetic_batches_follow_the_specs_the_seed_and_the_step():
    specs = {"x": Spec((2,), tf.float32, is_sequence=True), "text": Spec((), tf.string)}
    generator = DefaultRandomInputGenerator(batch_size=4)
    whole = batches(generator, specs, TRAIN, 3)
    assert whole[0]["x"].shape == (4, 3, 2)
    assert (whole[0]["x"] != whole[1]["x"]).all()
    assert (batches(generator, specs, TRAIN, 1, start_step=2)[0]["x"] == whole[2]["x"]).all()
    (constant,) = batches(DefaultConstantInputGenerator(2.5, batch_size=1), specs, TRAIN, 1)
    assert (constant["x"] == 2.5).all()
