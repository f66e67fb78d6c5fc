"""Work on a sheet of briefs: a run for each row, or a measurement of each row's prompt."""
