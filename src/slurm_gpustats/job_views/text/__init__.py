"""Jobs and steps on a terminal's screen."""
