"""Reads and writes `t2r_assets.pbtxt`, the text proto in which Tensor2Robot describes an export.

No package ships that message, so its descriptor is given here and protobuf builds the class.
"""

from google.protobuf import descriptor_pb2, message, message_factory, text_format

from t2r.manifest.spec import Specs, StoredSpec

# The numbers of TensorFlow's DataType enum, which this package cannot import.
_DTYPES = {
    1: "float32", 2: "float64", 3: "int32", 4: "uint8", 5: "int16", 6: "int8", 7: "string",
    8: "complex64", 9: "int64", 10: "bool", 14: "bfloat16", 17: "uint16", 18: "complex128",
    19: "float16", 22: "uint32", 23: "uint64",
}  # fmt: skip
_NUMBERS = {name: number for number, name in _DTYPES.items()}

_SCHEMA = """
name: "t2r_assets.proto"
message_type {
  name: "Spec"
  field { number: 1 name: "shape" type: TYPE_INT32 label: LABEL_REPEATED }
  field { number: 2 name: "dtype" type: TYPE_INT32 }
  field { number: 3 name: "name" type: TYPE_STRING }
  field { number: 4 name: "is_optional" type: TYPE_BOOL }
  field { number: 5 name: "is_extracted" type: TYPE_BOOL }
  field { number: 6 name: "data_format" type: TYPE_STRING }
  field { number: 7 name: "dataset_key" type: TYPE_STRING }
  field { number: 8 name: "varlen_default_value" type: TYPE_FLOAT }
}
message_type {
  name: "Entry"
  field { number: 1 name: "key" type: TYPE_STRING }
  field { number: 2 name: "value" type_name: "Spec" }
}
message_type {
  name: "Struct"
  field { number: 1 name: "key_value" type_name: "Entry" label: LABEL_REPEATED }
}
message_type {
  name: "Assets"
  field { number: 1 name: "feature_spec" type_name: "Struct" }
  field { number: 2 name: "label_spec" type_name: "Struct" }
  field { number: 3 name: "global_step" type: TYPE_INT64 }
}
"""
_Assets = message_factory.GetMessages(
    [text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto())]
)["Assets"]


def format_assets(features: Specs, labels: Specs, global_step: int | None) -> str:
    assets = _Assets(global_step=global_step, feature_spec={}, label_spec={})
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
        assets = text_format.Parse(text, _Assets())
        features, labels = (
            {entry.key: _parse_spec(entry.value) for entry in struct.key_value}
            for struct in (assets.feature_spec, assets.label_spec)
        )
    except (text_format.ParseError, KeyError) as error:
        raise ValueError(str(error)) from error
    return features, labels, assets.global_step if assets.HasField("global_step") else None


def _parse_spec(spec: message.Message) -> StoredSpec:
    given = {field.name: value for field, value in spec.ListFields()}
    shape = [None if size < 0 else size for size in spec.shape]
    given.update(shape=shape, dtype=_DTYPES[spec.dtype])
    return StoredSpec(**given)
