"""What both ends of a call agree on beyond the messages: errors, limits and channels."""
