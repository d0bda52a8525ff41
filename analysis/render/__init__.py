"""Reports as HTML and Plotly figures, with no web framework. Nothing here judges."""
