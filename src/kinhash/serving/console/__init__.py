"""The read-only pages for a server's operator."""
