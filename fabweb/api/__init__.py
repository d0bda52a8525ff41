"""The HTTP API. It validates with the pages' own forms, so the two cannot disagree."""
