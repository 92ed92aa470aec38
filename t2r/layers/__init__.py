"""Parts of networks, in tf-slim."""

from t2r.layers.encoders import conv_encoder, mlp, spatial_softmax

__all__ = ["conv_encoder", "mlp", "spatial_softmax"]
