from typing import Any

from django import forms
from django.db import transaction
from django.views.decorators.debug import sensitive_variables

from analysis.hostlist import compress_hostlist, expand_hostlist
from fabweb.clusters.models import Cluster, KeySource
from fabweb.shell.forms import as_form_error
from workers.remote.hosts import Host, check_user, parse_host, parse_hosts
from workers.remote.keys import generate_key, read_key


class SecretTextarea(forms.Textarea):
    """Never sends back what was typed, not even with the form's errors."""

    def format_value(self, value: Any) -> None:
        return None


class ClusterForm(forms.ModelForm):
    hosts = forms.CharField(
        widget=forms.Textarea({"rows": 4, "placeholder": "gpu[01-16,20]", "spellcheck": "false"}),
        help_text="One per line or apart by commas. Ranges and user@host:2222 both work.",
    )
    private_key = forms.CharField(
        required=False,
        max_length=20_000,
        widget=SecretTextarea({"rows": 4, "autocomplete": "off", "data-shown-for": "key_source=pasted"}),
        help_text="Stored encrypted, and never shown again. Leave empty to keep the stored one.",
    )
    passphrase = forms.CharField(
        required=False,
        strip=False,
        widget=forms.PasswordInput({"autocomplete": "off", "data-shown-for": "key_source=pasted"}),
        help_text="Only if the key has one. It is used once and not stored.",
    )
    field_order = ["name", "hosts", "user", "port", "key_source", "private_key", "passphrase"]

    class Meta:
        model = Cluster
        fields = ["name", "user", "port", "key_source", "jump_host", "activation", "python"]
        widgets = {"key_source": forms.RadioSelect}
        help_texts = {
            "user": "The worker's own user name if left empty.",
            "jump_host": "Optional, as user@host:port. It is reached with the same key.",
            "activation": "Optional shell line that runs first, such as source ~/venv/bin/activate.",
            "python": "Python 3.6 or later. Benchmarks need the one that has torch.",
        }

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.instance.pk:
            entries = [str(Host(n.name, n.user or None, n.port)) for n in self.instance.active_nodes()]
            short = compress_hostlist(entries)
            # The order of nodes can be a job's rank map, so ranges are used only where they keep it.
            keeps_order = ":" not in short and expand_hostlist(short) == entries
            self.initial["hosts"] = short if keeps_order else "\n".join(entries)

    def clean_hosts(self) -> list[Host]:
        with as_form_error():
            return parse_hosts(self.cleaned_data["hosts"])

    def clean_user(self) -> str:
        if user := self.cleaned_data["user"]:
            with as_form_error():
                check_user(user)
        return user

    def clean_jump_host(self) -> str:
        jump_host = self.cleaned_data["jump_host"]
        with as_form_error():
            return str(parse_host(jump_host)) if jump_host else ""

    @sensitive_variables()
    def clean(self) -> None:
        super().clean()
        cluster, source = self.instance, self.cleaned_data.get("key_source")
        has_such_key = cluster.key_source == source and cluster.encrypted_private_key
        pasted = self.cleaned_data.get("private_key", "")
        if source == KeySource.AGENT:
            cluster.set_key(None)
        elif source == KeySource.GENERATED and not has_such_key:
            cluster.set_key(generate_key())
        elif source == KeySource.PASTED and (pasted or not has_such_key):
            with as_form_error("private_key"):
                cluster.set_key(read_key(pasted, self.cleaned_data.get("passphrase", "")))

    @transaction.atomic
    def save(self, commit: bool = True) -> Cluster:
        cluster = super().save()
        cluster.set_nodes(self.cleaned_data["hosts"])
        return cluster
