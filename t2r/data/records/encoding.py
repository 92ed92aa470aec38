"""The inverse of parsing: one example's arrays as the records that hold them."""

from collections.abc import Mapping

import numpy as np

from t2r.compat import tf
from t2r.compat.graphs import eagerly
from t2r.data.records.examples import VALUE_LISTS
from t2r.data.records.parsing import Field, fields_by_dataset
from t2r.specs import TensorSpecStruct


def encode_example(specs: TensorSpecStruct, example: Mapping[str, np.ndarray]) -> dict[str, bytes]:
    """A serialized record for each `dataset_key`. Images become PNG, which loses nothing."""
    records = {}
    for dataset_key, fields in fields_by_dataset(specs).items():
        # Without feature lists, this has the wire format of an Example.
        record = tf.train.SequenceExample()
        for field in fields:
            value = example[field.key]
            if field.spec.is_sequence:
                steps = tf.train.FeatureList(feature=[_feature(field, step) for step in value])
                record.feature_lists.feature_list[field.name].CopyFrom(steps)
            else:
                record.context.feature[field.name].CopyFrom(_feature(field, value))
        records[dataset_key] = record.SerializeToString(deterministic=True)
    return records


def _feature(field: Field, value: np.ndarray) -> tf.train.Feature:
    values = np.ravel(value)
    if field.is_image:
        with eagerly():
            images = np.reshape(value, [-1, *np.shape(value)[-3:]])
            values = np.array([tf.io.encode_png(image).numpy() for image in images], object)
    if field.stored_dtype == tf.string:
        return tf.train.Feature(bytes_list={"value": [tf.compat.as_bytes(each) for each in values]})
    kind = VALUE_LISTS[field.stored_dtype.name]
    return tf.train.Feature(**{kind: {"value": values.astype(field.stored_dtype.as_numpy_dtype)}})
