"""A toy with Tensor2Robot's module and gin names, for tests. It shares no code with the library."""
