"""What outlives a process: runs and spending in SQL, and images in a folder or S3."""
