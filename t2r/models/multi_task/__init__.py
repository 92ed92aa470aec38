"""Several models that take turns at training, and share some of their variables."""
