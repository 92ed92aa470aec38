import numpy as np

from t2r.compat import tf
from t2r.models.devices.outfeed import host_call
from t2r.specs import TensorSpecStruct


def test_the_host_gets_all_rows_the_mean_scalar_and_the_first_cores_other_values():
    def core(n):
        outputs = TensorSpecStruct(rows=tf.fill([2, 1], np.float64(n)), table=tf.fill([3], n))
        arguments = outputs, tf.constant(float(n)), {"name": "text", "nothing": None}
        return host_call(lambda *given: given, arguments, on_tpu=True, batch_size=2)

    (on_host, first), (_, second) = core(1), core(2)
    assert {tensor.dtype for tensor in first} == {tf.float32, tf.int32}
    outputs, loss, rest = on_host(*(tf.concat(pair, 0) for pair in zip(first, second, strict=True)))
    assert outputs.rows.dtype == tf.float64
    assert outputs.rows.numpy().tolist() == [[1], [1], [2], [2]]
    assert outputs.table.numpy().tolist() == [1, 1, 1]
    assert (float(loss), rest) == (1.5, {"name": "text", "nothing": None})
