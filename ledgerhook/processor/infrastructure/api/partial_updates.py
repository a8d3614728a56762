"""The body of a PUT route: an omitted field keeps its stored value, and null resets it."""

from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, ClassVar

from pydantic import Field, create_model

from ledgerhook.processor.infrastructure.api.fields import Body
from ledgerhook.processor.infrastructure.api.request import translate_validation_errors


class Patch[M: Body](Body):
    """Any subset of the fields of `M`. The subscript `Patch[M]` creates the model."""

    complete_model: ClassVar[Any]

    def __class_getitem__(cls, complete_model: Any) -> Any:
        return _create_patch_model(complete_model)

    def get_changes(self) -> dict[str, Any]:
        """Return the fields that the request contains, including those that are null."""
        return {name: value for name, value in self if name in self.model_fields_set}

    def merge_with_values(self, stored_values: Mapping[str, Any]) -> M:
        """Return `stored_values` with the changes applied, validated as a complete `M`.

        The caller must have read `stored_values` under the lock that covers the write.
        """
        with translate_validation_errors():
            body: M = self.complete_model.model_validate(
                merge_values(stored_values, self.get_changes())
            )
        return body

    def merge_with_row(self, row: object | None, **overrides: Any) -> M:
        """Merge with the same-named attributes of `row`, which is None for a new resource."""
        names = type(self).model_fields.keys() - overrides.keys() if row else ()
        return self.merge_with_values({name: getattr(row, name) for name in names} | overrides)


def merge_values(stored_values: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Apply `changes`, and remove each key whose value is None, so that its default applies."""
    merged_values = {**stored_values, **changes}
    return {name: value for name, value in merged_values.items() if value is not None}


@cache
def _create_patch_model(complete_model: type[Body]) -> type[Body]:
    fields: dict[str, Any] = {}
    for name, field in complete_model.model_fields.items():
        annotation: Any = Annotated[field.annotation, *field.metadata, Field()]
        options: dict[str, Any] = {
            key: getattr(field, key)
            for key in ("description", "examples", "json_schema_extra", "repr")
        }
        if field.is_required():  # a factory keeps the placeholder None out of the JSON schema
            fields[name] = annotation, Field(default_factory=lambda: None, **options)
        else:
            fields[name] = annotation | None, Field(field.default, **options)
    required_names = [
        f"`{name}`" for name, field in complete_model.model_fields.items() if field.is_required()
    ]
    description = "An omitted field keeps its stored value, and null resets it to its default."
    if required_names:
        description += f" Required unless stored: {', '.join(required_names)}."
    patch_model = create_model(
        complete_model.__name__, __base__=Patch, __doc__=description, **fields
    )
    patch_model.complete_model = complete_model
    return patch_model
