"""The paste box: `fabweb inspect` in the browser. It stores nothing."""
