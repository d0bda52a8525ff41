from django.db import models


class Installation(models.Model):
    """The one row by which every machine of a team finds out that it has the same keys and storage."""

    secret_key_digest = models.CharField(max_length=64)
    encryption_key_digest = models.CharField(max_length=64)
    storage_marker = models.CharField(max_length=200)

    def __str__(self) -> str:
        return "installation"
