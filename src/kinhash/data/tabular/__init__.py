"""Any file, frame or query as a `Table`, and its columns as ids, numbers and times."""
