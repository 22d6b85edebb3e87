"""What `sgpu admin` does: installing, checking, syncing and exporting."""
