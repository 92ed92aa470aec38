"""t2r: a graph-mode TensorFlow Estimator pipeline for robot learning.

Import the package that you need, such as `t2r.models`. This module loads no TensorFlow.
"""

__version__ = "0.1.0"
