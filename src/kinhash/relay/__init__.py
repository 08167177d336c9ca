"""The mailbox through which members reach each other."""
