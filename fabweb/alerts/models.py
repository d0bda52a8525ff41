import datetime
import json

from django.db import models
from django.urls import reverse
from django.utils import timezone

from fabweb.cron import next_time, time_zone_choices
from fabweb.encryption import decrypt, encrypt


class ChannelKind(models.TextChoices):
    EMAIL = "email"
    SLACK = "slack"
    WEBHOOK = "webhook"


class Channel(models.Model):
    name = models.CharField(max_length=100, unique=True)
    kind = models.CharField(max_length=16, choices=ChannelKind.choices, default=ChannelKind.EMAIL)
    encrypted_destination = models.TextField()  # a webhook's address is itself a secret
    is_enabled = models.BooleanField("enabled", default=True)
    only_critical = models.BooleanField("only critical alerts", default=False)
    digest_time = models.TimeField("morning digest at", null=True, blank=True, default=datetime.time(8))
    time_zone = models.CharField(max_length=64, choices=time_zone_choices, default="UTC")
    next_digest_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("alerts:list")

    @property
    def destination(self) -> dict[str, str]:
        return json.loads(decrypt(self.encrypted_destination)) if self.encrypted_destination else {}

    @destination.setter
    def destination(self, settings: dict[str, str]) -> None:
        self.encrypted_destination = encrypt(json.dumps(settings))

    def digest_after(self, moment: datetime.datetime) -> datetime.datetime | None:
        if self.digest_time is None:
            return None
        return next_time(f"{self.digest_time.minute} {self.digest_time.hour} * * *", self.time_zone, moment)


class Delivery(models.Model):
    """One message for one channel. It is waiting while it has a next attempt."""

    channel = models.ForeignKey(Channel, models.CASCADE, related_name="deliveries")
    title = models.CharField(max_length=250)
    body = models.TextField()
    severity = models.CharField(max_length=16)
    created_at = models.DateTimeField(auto_now_add=True)
    attempts = models.PositiveSmallIntegerField(default=0)
    next_attempt_at = models.DateTimeField(null=True, default=timezone.now, db_index=True)
    sent_at = models.DateTimeField(null=True)
    error = models.TextField(blank=True)

    class Meta:
        ordering = ["-pk"]

    def __str__(self) -> str:
        return self.title
