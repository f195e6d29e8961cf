"""A text as its user knows it: one thing, in however many forms the model takes it."""

from collections.abc import Sequence
from dataclasses import dataclass

from feedline.data.columns.rows import Rows
from feedline.data.fields.base import ModelInput
from feedline.data.fields.text.codec import TextInput


@dataclass(frozen=True)
class TextField:
    name: str
    #: Each form, by its place among the model's inputs.
    forms: dict[int, TextInput]

    def texts(self, rows: Rows) -> list[str]:
        return next(iter(self.forms.values())).texts(rows)

    @property
    def needs_transformer(self) -> bool:
        return any(form.needs_transformer for form in self.forms.values())


def text_fields(inputs: Sequence[ModelInput]) -> list[TextField]:
    forms: dict[str, dict[int, TextInput]] = {}
    for place, model_input in enumerate(inputs):
        if isinstance(model_input, TextInput):
            forms.setdefault(model_input.spec.field, {})[place] = model_input
    return [TextField(name, of_field) for name, of_field in forms.items()]
