"""From what the caller passed to named values, and to the copy that an approver sees."""
