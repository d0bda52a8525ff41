"""JSON in and out of the pages' forms."""

from collections.abc import Mapping, Sequence
from typing import Any

import pydantic
from django import forms
from django.db.models import Model
from ninja.orm import create_schema

from analysis.errors import InputError

_JSON_TYPES: list[tuple[type[forms.Field], Any]] = [
    (forms.BooleanField, bool),
    (forms.ModelMultipleChoiceField, list[int]),
    (forms.ModelChoiceField, int),
    (forms.FloatField, float),
    (forms.IntegerField, int),
]
_PAGE_ONLY = {"preset"}  # a shorthand for a schedule's cron time


def input_schema(form: type[forms.ModelForm]) -> Any:
    """Every field may be left out: it then keeps its value, or takes its default."""
    fields: dict[str, Any] = {
        name: (_json_type(field) | None, pydantic.Field(None, description=str(field.help_text) or None))
        for name, field in form.base_fields.items()
        if name not in _PAGE_ONLY
    }
    name = form.__name__.removesuffix("Form") + "In"
    return pydantic.create_model(name, __config__=pydantic.ConfigDict(extra="forbid"), **fields)


def output_schema(form: type[forms.ModelForm], more_fields: Sequence[str] = ()) -> Any:
    """Only what the form shows, so that a secret column is never served by default."""
    options = form._meta
    assert options.model and options.fields
    name = form.__name__.removesuffix("Form")
    return create_schema(options.model, name=name, fields=[*more_fields, *options.fields])


def validated(form: type[forms.ModelForm], instance: Model, given: Mapping[str, Any]) -> Any:
    """The form as if a person had opened it, changed the `given` fields and pressed Save."""
    opened = form(instance=instance)
    if unknown := sorted(map(str, given.keys() - (opened.fields.keys() - _PAGE_ONLY))):
        raise InputError(
            f"{unknown[0]} is not a field here. Use {', '.join(sorted(opened.fields.keys() - _PAGE_ONLY))}."
        )
    data = {field.name: field.value() for field in opened if field.name not in _PAGE_ONLY} | dict(given)
    return checked(form(data, instance=instance))


def checked(form: forms.BaseForm) -> Any:
    if not form.is_valid():
        problems = (f"{name}: {' '.join(map(str, errors))}" for name, errors in form.errors.items())
        raise InputError(" ".join(problems).replace("__all__: ", ""))
    return form


def _json_type(field: forms.Field) -> Any:
    known = (json_type for kind, json_type in _JSON_TYPES if isinstance(field, kind))
    return getattr(field, "json_type", None) or next(known, str)
