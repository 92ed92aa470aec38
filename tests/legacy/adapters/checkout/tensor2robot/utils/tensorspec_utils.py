import collections


class TensorSpecStruct(collections.OrderedDict):
    pass


def require_struct(value):
    if not isinstance(value, TensorSpecStruct):
        raise TypeError(f"Expected this library's struct, got {type(value)}")
    return value
