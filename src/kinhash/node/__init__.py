"""A member on a real machine: event store, relay, sync client and serving."""
