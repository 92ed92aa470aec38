"""What a checkout of Tensor2Robot lacks: its generated proto module, and three names."""

import functools
import importlib
from types import ModuleType

from t2r.compat.import_hooks import serve, when_imported


@functools.cache
def supply() -> None:
    # Even where the user has generated one, since protobuf refuses the code of an old protoc.
    serve("tensor2robot.proto.t2r_pb2", _t2r_pb2)
    # The published source uses these names and never defines them.
    when_imported("tensor2robot.utils.train_eval", _define_compression)
    for module, name, source in (
        ("utils.tfdata", "tf_estimator", "tensorflow.compat.v1.estimator"),
        (
            "predictors.exported_savedmodel_predictor",
            "contrib_predictor",
            "tensorflow.contrib.predictor",
        ),
    ):
        when_imported(f"tensor2robot.{module}", functools.partial(_import_as, source, name))


def _define_compression(module: ModuleType) -> None:
    vars(module).setdefault("guzzler_use_compression", False)  # It is only logged.


def _import_as(source: str, name: str, module: ModuleType) -> None:
    vars(module).setdefault(name, importlib.import_module(source))


@functools.cache
def _t2r_pb2(name: str) -> ModuleType:
    from t2r.legacy.protos import generated_module, map_field

    schema = f"""
    name: "tensor2robot/proto/t2r.proto"
    package: "third_party.py.tensor2robot"
    message_type {{
      name: "ExtendedTensorSpec"
      field {{ number: 1 name: "shape" type: TYPE_INT32 label: LABEL_REPEATED }}
      field {{ number: 2 name: "dtype" type: TYPE_INT32 }}
      field {{ number: 3 name: "name" type: TYPE_STRING }}
      field {{ number: 4 name: "is_optional" type: TYPE_BOOL }}
      field {{ number: 5 name: "is_extracted" type: TYPE_BOOL }}
      field {{ number: 6 name: "data_format" type: TYPE_STRING }}
      field {{ number: 7 name: "dataset_key" type: TYPE_STRING }}
      field {{ number: 8 name: "varlen_default_value" type: TYPE_FLOAT }}
    }}
    message_type {{
      name: "TensorSpecStruct"
      {map_field(1, "key_value", "ExtendedTensorSpec")}
    }}
    message_type {{
      name: "T2RAssets"
      field {{ number: 1 name: "feature_spec" type_name: "TensorSpecStruct" }}
      field {{ number: 2 name: "label_spec" type_name: "TensorSpecStruct" }}
      field {{ number: 3 name: "global_step" type: TYPE_INT32 }}
    }}"""
    return generated_module(name, schema)
