from collections import defaultdict
from collections.abc import Sequence

from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models, transaction
from django.urls import reverse

from analysis.errors import InputError
from fabweb.encryption import decrypt, encrypt
from workers.remote.fleet import DEFAULT_PYTHON
from workers.remote.host_keys import fingerprint
from workers.remote.hosts import SSH_PORT, Host, parse_hosts
from workers.remote.keys import KeyPair


class KeySource(models.TextChoices):
    GENERATED = "generated", "A key that fabweb generates"
    PASTED = "pasted", "A key that I paste"
    AGENT = "agent", "The worker's SSH agent"


class Cluster(models.Model):
    name = models.CharField(max_length=100, unique=True)
    user = models.CharField("SSH user", max_length=128, blank=True)
    port = models.PositiveIntegerField(
        "SSH port", default=SSH_PORT, validators=[MinValueValidator(1), MaxValueValidator(65535)]
    )
    jump_host = models.CharField(max_length=400, blank=True)
    activation = models.CharField("activation line", max_length=2000, blank=True)
    python = models.CharField("interpreter", max_length=1000, default=DEFAULT_PYTHON)
    key_source = models.CharField(
        "key", max_length=16, choices=KeySource.choices, default=KeySource.GENERATED
    )
    public_key = models.TextField(blank=True)
    encrypted_private_key = models.TextField(blank=True)
    is_demo = models.BooleanField(default=False)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("clusters:detail", args=[self.pk])

    @property
    def python_command(self) -> str:
        return f"{self.activation} && {self.python}" if self.activation else self.python

    def set_key(self, key: KeyPair | None) -> None:
        self.public_key = key.public if key else ""
        self.encrypted_private_key = encrypt(key.private) if key else ""

    def private_key(self) -> str | None:
        return decrypt(self.encrypted_private_key) if self.encrypted_private_key else None

    def active_nodes(self) -> models.QuerySet["Node"]:
        return self.nodes.filter(is_active=True)

    def find_nodes(self, host_list: str) -> list["Node"]:
        """The nodes that a pasted list names, in its order. An empty list means all of them."""
        nodes = list(self.active_nodes())
        if not host_list.strip():
            return nodes
        by_name = defaultdict(list)
        for node in nodes:
            by_name[node.name].append(node)
        found: list[Node] = []
        for host in parse_hosts(host_list):
            matches = [node for node in by_name[host.name] if host.port in (None, node.host.port)]
            if not matches:
                raise InputError(f"{host} is not a node of {self.name}. Add it to the cluster first.")
            found += matches
        return list(dict.fromkeys(found))

    @transaction.atomic
    def set_nodes(self, hosts: Sequence[Host]) -> None:
        """A node that leaves the list keeps its history, and has it again if it returns."""
        known = {(node.name, node.port or self.port): node for node in self.nodes.all()}
        listed: dict[tuple[str, int], Node] = {}
        for position, host in enumerate(hosts):
            address = (host.name, host.port or self.port)
            node = listed.setdefault(address, known.get(address) or Node(cluster=self, name=host.name))
            node.user, node.port, node.position, node.is_active = host.user or "", host.port, position, True
        self.nodes.update(is_active=False)
        kept = [node for node in listed.values() if node.pk]
        Node.objects.bulk_update(kept, ["user", "port", "position", "is_active"], batch_size=200)
        Node.objects.bulk_create(node for node in listed.values() if not node.pk)


class Node(models.Model):
    """`user` and `port` are set only where they are not the cluster's."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="nodes")
    name = models.CharField(max_length=253)
    user = models.CharField(max_length=128, blank=True)
    port = models.PositiveIntegerField(null=True, blank=True)
    position = models.PositiveIntegerField(default=0)
    is_active = models.BooleanField(default=True)

    class Meta:
        ordering = ["position", "pk"]

    def __str__(self) -> str:
        return self.label

    def get_absolute_url(self) -> str:
        return reverse("clusters:node", args=[self.cluster_id, self.pk])

    @property
    def label(self) -> str:
        """Unique in its cluster, where several nodes can share a name behind forwarded ports."""
        return str(Host(self.name, port=self.port))

    @property
    def host(self) -> Host:
        return Host(self.name, self.user or self.cluster.user or None, self.port or self.cluster.port)


class HostKey(models.Model):
    """A node's or jump host's pinned key, and the other one it last offered, which awaits an admin."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="host_keys")
    name = models.CharField(max_length=300)  # as in a known_hosts file
    key = models.TextField()
    offered_key = models.TextField(blank=True)
    pinned_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["cluster", "name"], name="one_pin_per_host")]

    def __str__(self) -> str:
        return self.name

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.key)

    @property
    def offered_fingerprint(self) -> str:
        return fingerprint(self.offered_key) if self.offered_key else ""
