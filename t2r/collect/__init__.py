"""Environments, and running a policy in one."""

__all__: list[str] = []
