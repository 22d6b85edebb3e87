"""What people and programs read: tables, reports, charts, JSON and HTML."""
