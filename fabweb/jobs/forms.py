from typing import Any

from django import forms

from fabweb.jobs.models import Job
from fabweb.shell.forms import as_form_error


class JobForm(forms.ModelForm):
    class Meta:
        model = Job
        fields = ["name", "cluster", "node_list", "trace_pattern", "ranks_per_node", "dataset_path"]
        widgets = {
            "node_list": forms.Textarea({"rows": 2, "placeholder": "gpu[01-04]", "spellcheck": "false"}),
            "trace_pattern": forms.TextInput({"placeholder": "/scratch/run42/traces/*.json.gz"}),
        }
        help_texts = {
            "cluster": "Leave empty for a job whose traces you upload.",
            "node_list": "In the order of their ranks. Empty means the whole cluster.",
            "trace_pattern": "A folder or a pattern, as the nodes see it. The wildcards * and ** work.",
            "ranks_per_node": "Optional. Places ranks on nodes where a trace does not name its host.",
            "dataset_path": "Optional. A folder on the nodes, for measuring how fast they can read it.",
        }

    def clean(self) -> None:
        super().clean()
        cluster, node_list = self.cleaned_data.get("cluster"), self.cleaned_data.get("node_list", "")
        if cluster:
            with as_form_error("node_list"):
                cluster.find_nodes(node_list)
        elif node_list:
            self.add_error("cluster", "Choose the cluster that these nodes belong to.")


class ManyFilesInput(forms.FileInput):
    allow_multiple_selected = True


class ManyFilesField(forms.FileField):
    widget = ManyFilesInput

    def clean(self, data: Any, initial: Any = None) -> Any:
        clean_one = super().clean
        return [clean_one(file, initial) for file in data or [None]]


class UploadForm(forms.Form):
    files = ManyFilesField(
        allow_empty_file=True,  # the analysis names an empty file, and still uses the others
        help_text="The traces of one job: files, or a zip or tar of them. Use an archive for over 500 files.",
    )
    job = forms.ModelChoiceField(Job.objects.all(), required=False, empty_label="No job")
