"""Why a copy between two hosts is slow or blocked, and the commands that would make it."""
