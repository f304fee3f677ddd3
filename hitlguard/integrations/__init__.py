"""Helpers for any agent framework. Each framework's own bridge is a module in this package."""

from ._edits import describe_edit, report_edit
from ._threads import in_thread

__all__ = ["describe_edit", "in_thread", "report_edit"]
