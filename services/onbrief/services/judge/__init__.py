"""Answers yes/no questions about images."""
