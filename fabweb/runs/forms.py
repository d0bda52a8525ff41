from django import forms
from django.db.models import QuerySet

from fabweb.clusters.models import Cluster
from fabweb.jobs.models import Job
from fabweb.runs.models import Run, State
from fabweb.runs.registry import KINDS


class RunFilterForm(forms.Form):
    kind = forms.ChoiceField(
        choices=lambda: [("", "Any"), *((kind.name, kind.title) for kind in KINDS.values())], required=False
    )
    state = forms.ChoiceField(choices=[("", "Any"), *State.choices], required=False)
    cluster = forms.ModelChoiceField(Cluster.objects.all(), required=False, empty_label="Any")
    job = forms.ModelChoiceField(Job.objects.all(), required=False, empty_label="Any")

    def filter(self, runs: QuerySet[Run]) -> QuerySet[Run]:
        if not self.is_valid():
            return runs.none()
        return runs.filter(**{name: value for name, value in self.cleaned_data.items() if value})
