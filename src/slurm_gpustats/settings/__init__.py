"""The settings file, and where it lies. This module stays empty, so that `sgpu JOBID` can load `paths` alone."""
