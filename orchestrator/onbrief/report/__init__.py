"""What a run leaves on disk: its result, its images and a page that shows why to trust them."""
