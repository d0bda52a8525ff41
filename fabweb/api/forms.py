from django import forms

from fabweb.accounts.models import Role
from fabweb.api.models import Token


class TokenForm(forms.ModelForm):
    class Meta:
        model = Token
        fields = ["name", "role"]

    def clean_role(self) -> str:
        if not self.instance.user.has_role(Role(self.cleaned_data["role"])):
            raise forms.ValidationError("A token cannot have a higher role than you.")
        return self.cleaned_data["role"]
