from django import forms

from analysis.errors import InputError
from fabweb.clusters.models import Cluster
from fabweb.paths.kinds import PATH, REACHABILITY
from fabweb.paths.models import Trust, full_name
from fabweb.paths.plans import find_end, find_ends
from fabweb.runs.starting import Order, order_run
from workers.paths.ends import MAX_PATH_CHARS


class PathForm(forms.Form):
    source = forms.CharField(label="From", max_length=400, help_text="gpu01, CLUSTER/gpu01, or worker.")
    target = forms.CharField(label="To", max_length=400)
    file = forms.CharField(
        label="File or folder to copy",
        required=False,
        max_length=MAX_PATH_CHARS,
        help_text="For the read speed and the commands. It is only read.",
    )
    folder = forms.CharField(
        label="Destination folder",
        required=False,
        max_length=MAX_PATH_CHARS,
        help_text="By default the home.",
    )
    relays = forms.CharField(
        label="Relays to try",
        required=False,
        max_length=2000,
        help_text="If the path is blocked. By default fabweb looks among the registered hosts.",
    )
    override_busy = forms.BooleanField(
        label="Load busy nodes too", required=False, help_text="This slows their jobs for a few seconds."
    )

    def order(self) -> Order:
        """Raises InputError."""
        source, target = (find_end(self.cleaned_data[name], None) for name in ("source", "target"))
        if not (node := source or target):
            raise InputError("The source and the target are the same. Name two hosts.")
        relays = "\n".join(map(full_name, find_ends(self.cleaned_data["relays"], None)))
        names = {"source": full_name(source), "target": full_name(target), "relays": relays}
        return order_run(PATH, cluster=node.cluster, options=self.cleaned_data | names)


class MatrixForm(forms.Form):
    hosts = forms.CharField(
        max_length=10_000,
        widget=forms.Textarea({"rows": 3}),
        help_text="A line for each cluster, like CLUSTER/gpu[01-08], and one for worker. No load is sent.",
    )

    def order(self) -> Order:
        """Raises InputError."""
        ends = find_ends(self.cleaned_data["hosts"], None)
        if not (node := next(filter(None, ends), None)):
            raise InputError("Name at least one node.")
        return order_run(
            REACHABILITY, cluster=node.cluster, options={"hosts": "\n".join(map(full_name, ends))}
        )


class TrustForm(forms.Form):
    first = forms.ModelChoiceField(Cluster.objects.filter(is_demo=False), label="Between")
    second = forms.ModelChoiceField(Cluster.objects.filter(is_demo=False), label="And")

    def save(self) -> None:
        first, second = sorted(self.cleaned_data.values(), key=lambda cluster: cluster.pk)
        if first != second:
            Trust.objects.get_or_create(first=first, second=second)
