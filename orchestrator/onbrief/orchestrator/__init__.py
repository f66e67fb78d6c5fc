"""Runs searches over the model services, and serves the public API."""
