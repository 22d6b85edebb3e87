"""Running statistics that turn a stream of readings into figures, in constant memory."""
