"""The HTTP port of a process: its metrics, health checks and live page."""
