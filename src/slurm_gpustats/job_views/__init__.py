"""What is shown of jobs: their fields, lists, reports, timelines and comparisons."""
