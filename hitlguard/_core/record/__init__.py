"""The audit trail: listeners, OpenTelemetry, the log and notifications."""
