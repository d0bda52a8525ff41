from django import forms

MAX_DAYS = 90


class LinkForm(forms.Form):
    days = forms.IntegerField(label="Days until it expires", min_value=1, max_value=MAX_DAYS, initial=7)
