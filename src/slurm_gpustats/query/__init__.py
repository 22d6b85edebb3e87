"""Opens the data sources and answers questions from them. Every way of showing a result starts here."""
