"""Brand rules and the safety gate: what no prompt may say, and no image may show."""
