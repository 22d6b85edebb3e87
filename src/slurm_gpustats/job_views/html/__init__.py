"""Jobs on a page: their tables and charts."""
