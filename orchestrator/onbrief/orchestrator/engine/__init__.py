"""One run: scheduling its work, drawing and judging its images, and measuring its gain."""
