from django.contrib.auth.forms import UserCreationForm

from fabweb.accounts.models import User


class NewUserForm(UserCreationForm):
    class Meta:
        model = User
        fields = ["username"]
        help_texts = {"username": ""}
