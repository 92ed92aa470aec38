"""Puts Tensor2Robot's own models, generators and hooks under t2r's trainer, for `t2r train`."""
