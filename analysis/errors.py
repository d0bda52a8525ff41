class InputError(ValueError):
    """Input that cannot be used. The message is one line that names the thing and the cause."""
