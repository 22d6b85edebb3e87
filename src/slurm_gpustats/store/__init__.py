"""The SQL database: schema, migrations, writes and queries."""
