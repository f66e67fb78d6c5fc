"""The values that a search works with. They are frozen, and know nothing of the wire."""
