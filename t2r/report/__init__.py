"""One HTML page on a run, or on several side by side. It opens offline."""

from t2r.report.page import write_report

__all__ = ["write_report"]
