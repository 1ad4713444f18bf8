"""The login form, whose name field Django would label in English in every language."""

from typing import Any

from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _
from unfold.forms import AuthenticationForm


class LoginForm(AuthenticationForm):
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.fields["username"].label = _("Name")

    def get_invalid_login_error(self) -> ValidationError:
        called = {"username": _("Name").lower()}
        return ValidationError(self.error_messages["invalid_login"], "invalid_login", called)
