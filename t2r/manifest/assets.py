"""`t2r_assets.pbtxt`, in Tensor2Robot's text format. The schema is built here, so no protoc."""

import functools
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

from t2r.manifest.spec import Specs, StoredSpec

# The numbers of TensorFlow's DataType enum.
_DTYPES = {
    1: "float32", 2: "float64", 3: "int32", 4: "uint8", 5: "int16", 6: "int8", 7: "string",
    8: "complex64", 9: "int64", 10: "bool", 14: "bfloat16", 17: "uint16", 18: "complex128",
    19: "float16", 22: "uint32", 23: "uint64",
}  # fmt: skip
_NUMBERS = {name: number for number, name in _DTYPES.items()}

_SCHEMA = {
    "Spec": {
        "shape": ["int32"],
        "dtype": "int32",
        "name": "string",
        "is_optional": "bool",
        "is_extracted": "bool",
        "data_format": "string",
        "dataset_key": "string",
        "varlen_default_value": "float",
    },
    "Entry": {"key": "string", "value": "Spec"},
    "Struct": {"key_value": ["Entry"]},
    "Assets": {"feature_spec": "Struct", "label_spec": "Struct", "global_step": "int64"},
}


@functools.cache
def _assets_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="t2r_assets.proto")
    for message_name, fields in _SCHEMA.items():
        message = file.message_type.add(name=message_name)
        for number, (name, kind) in enumerate(fields.items(), 1):  # type: ignore[attr-defined]
            label = "LABEL_REPEATED" if isinstance(kind, list) else "LABEL_OPTIONAL"
            kind = kind[0] if isinstance(kind, list) else kind
            how = {"type_name": kind} if kind in _SCHEMA else {"type": f"TYPE_{kind.upper()}"}
            message.field.add(name=name, number=number, label=label, **how)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Assets"))


def format_assets(features: Specs, labels: Specs, global_step: int | None) -> str:
    assets = _assets_class()(global_step=global_step, feature_spec={}, label_spec={})
    for struct, specs in ((assets.feature_spec, features), (assets.label_spec, labels)):
        for key, spec in specs.items():
            default = spec.varlen_default_value
            value = {
                "shape": [-1 if size is None else size for size in spec.example_shape],
                "dtype": _NUMBERS[spec.dtype],
                "name": spec.name,
                "is_optional": spec.is_optional,
                "is_extracted": spec.is_extracted,
                "data_format": spec.data_format,
                "dataset_key": spec.dataset_key or None,
                "varlen_default_value": 0 if isinstance(default, str) else default,
            }
            struct.key_value.add(key=key, value=value)
    return text_format.MessageToString(assets)


def parse_assets(text: str) -> tuple[Specs, Specs, int | None]:
    """Returns (features, labels, global step), or raises a ValueError."""
    try:
        assets = text_format.Parse(text, _assets_class()())
        features, labels = (
            {entry.key: _parse_spec(entry.value) for entry in struct.key_value}
            for struct in (assets.feature_spec, assets.label_spec)
        )
    except (text_format.ParseError, KeyError) as error:
        raise ValueError(str(error)) from error
    return features, labels, assets.global_step if assets.HasField("global_step") else None


def _parse_spec(spec: Any) -> StoredSpec:
    given = {field.name: value for field, value in spec.ListFields()}
    shape = [None if size < 0 else size for size in spec.shape]
    given.update(shape=shape, dtype=_DTYPES[spec.dtype])
    return StoredSpec(**given)
