"""Builds what `protoc` would have generated, from a description of the messages."""

from types import ModuleType

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format


def generated_module(name: str, schema: str) -> ModuleType:
    """A module of message classes. `schema` is a `FileDescriptorProto` as text."""
    described = text_format.Parse(schema, descriptor_pb2.FileDescriptorProto())
    file = descriptor_pool.DescriptorPool().AddSerializedFile(described.SerializeToString())
    module = ModuleType(name)
    vars(module)["DESCRIPTOR"] = file
    for message_name, descriptor in file.message_types_by_name.items():
        message = message_factory.GetMessageClass(descriptor)
        message.__module__ = name  # Where pickle looks for the class.
        setattr(module, message_name, message)
    return module


def map_field(number: int, name: str, value_type: str) -> str:
    """The schema of `map<string, value_type> name = number`."""
    entry = f"{name.title().replace('_', '')}Entry"
    return f"""
      field {{ number: {number} name: "{name}" type_name: "{entry}" label: LABEL_REPEATED }}
      nested_type {{
        name: "{entry}"
        options {{ map_entry: true }}
        field {{ number: 1 name: "key" type: TYPE_STRING }}
        field {{ number: 2 name: "value" type_name: "{value_type}" }}
      }}"""
