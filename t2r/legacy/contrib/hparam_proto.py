"""The message `HParamDef`, in which `HParams` are stored in a graph's collection."""

from collections.abc import Mapping
from typing import Any

from google.protobuf.message import Message

from t2r.legacy.protos import generated_module, map_field

_SCHEMA = f"""
name: "hparam.proto" package: "tensorflow" syntax: "proto3"
message_type {{
  name: "HParamDef"
  {map_field(1, "hparam", "HParamType")}
  nested_type {{
    name: "BytesList" field {{ number: 1 name: "value" type: TYPE_BYTES label: LABEL_REPEATED }}
  }}
  nested_type {{
    name: "FloatList" field {{ number: 1 name: "value" type: TYPE_FLOAT label: LABEL_REPEATED }}
  }}
  nested_type {{
    name: "Int64List" field {{ number: 1 name: "value" type: TYPE_INT64 label: LABEL_REPEATED }}
  }}
  nested_type {{
    name: "BoolList" field {{ number: 1 name: "value" type: TYPE_BOOL label: LABEL_REPEATED }}
  }}
  nested_type {{
    name: "HParamType"
    oneof_decl {{ name: "kind" }}
    field {{ number: 1 name: "int64_value" type: TYPE_INT64 oneof_index: 0 }}
    field {{ number: 2 name: "float_value" type: TYPE_FLOAT oneof_index: 0 }}
    field {{ number: 3 name: "bytes_value" type: TYPE_BYTES oneof_index: 0 }}
    field {{ number: 7 name: "bool_value" type: TYPE_BOOL oneof_index: 0 }}
    field {{ number: 4 name: "int64_list" type_name: "Int64List" oneof_index: 0 }}
    field {{ number: 5 name: "float_list" type_name: "FloatList" oneof_index: 0 }}
    field {{ number: 6 name: "bytes_list" type_name: "BytesList" oneof_index: 0 }}
    field {{ number: 8 name: "bool_list" type_name: "BoolList" oneof_index: 0 }}
  }}
}}"""
HParamDef = generated_module(__name__, _SCHEMA).HParamDef

# bool comes first, since it is a kind of int.
_FIELDS = {bool: "bool", int: "int64", float: "float", str: "bytes", bytes: "bytes"}


def to_message(values: Mapping[str, Any], types: Mapping[str, tuple[type, bool]]) -> Message:
    message = HParamDef()
    for name, (kind, is_list) in types.items():
        field = next((field for base, field in _FIELDS.items() if issubclass(kind, base)), None)
        if field is None:
            raise ValueError(f"Unsupported parameter type: {kind}, of {name}. Use to_json.")
        items = values[name] if is_list else [values[name]]
        items = [item.encode() if isinstance(item, str) else item for item in items]
        if is_list:
            getattr(message.hparam[name], f"{field}_list").value.extend(items)
        else:
            setattr(message.hparam[name], f"{field}_value", items[0])
    return message


def from_message(message: Any) -> dict[str, object]:
    def decode(item: object) -> object:
        return item.decode() if isinstance(item, bytes) else item

    values = {}
    for name, stored in message.hparam.items():
        field = stored.WhichOneof("kind")
        value = getattr(stored, field)
        values[name] = list(map(decode, value.value)) if field.endswith("list") else decode(value)
    return values
