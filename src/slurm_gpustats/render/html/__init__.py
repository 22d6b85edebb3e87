"""Self-contained pages. Plotly draws the charts, from the copy in its Python package, so no network is needed."""
