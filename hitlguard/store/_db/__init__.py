"""Connections, threads and the schema. Nothing here knows what a request or an event means."""
