"""Turns a state model into JSON and back. A value that would not come back is refused."""

import gc
from collections import Counter
from collections.abc import Iterator
from operator import attrgetter
from typing import Any, get_args, get_origin

import msgspec
from pydantic import BaseModel, Secret, SecretBytes, SecretStr, ValidationError

from actors.agent.differences import first_difference
from actors.agent.serialization import explain, require_finite, why_not_json
from actors.errors import InvalidInput, SetupError, StoredDataError

_LARGE_BYTES = 16 * 1024
_contents = attrgetter("__class__", "__dict__", "__pydantic_extra__")


class StateCodec:
    def __init__(self, model: type[BaseModel]) -> None:
        self.model = model
        self._name = model.__name__
        types = list(_types_within(model, set()))
        models = [each for each in types if issubclass(each, BaseModel)]
        configs = (
            getattr(each, "model_config", getattr(each, "__pydantic_config__", {}))
            for each in types
        )
        self._names_nan = any(each.get("ser_json_inf_nan", "null") != "null" for each in configs)
        self._allows_extra = any(each.model_config.get("extra") == "allow" for each in models)
        self._shown_as_stored = not any(
            each.model_computed_fields
            or any(field.serialization_alias for field in each.model_fields.values())
            for each in models
        )

    def check(self) -> None:
        for each in _types_within(self.model, set()):
            if issubclass(each, Secret | SecretStr | SecretBytes):
                self._refuse(f"holds a {each.__name__}, which would be stored as asterisks")
            if issubclass(each, BaseModel):
                for name, field in each.model_fields.items():
                    if field.exclude:
                        self._refuse(f"excludes {each.__name__}.{name}, which would be lost")
        self.dump(self.initial())

    def _refuse(self, reason: str) -> None:
        raise SetupError(
            f"The state {self._name} {reason}. Keep what clients must not see in self.kv, "
            "or leave it out in state_for()."
        )

    def initial(self) -> BaseModel:
        try:
            return self.model()
        except ValidationError as error:
            raise SetupError(
                f"Each field of the state {self._name} needs a default: {explain(error)}"
            ) from None

    def dump(self, state: BaseModel, known: bytes = b"", *, was_stored: bool = False) -> bytes:
        """Encode a state, and check that it comes back equal, unless the JSON equals `known`.

        A state that `was_stored` is taken as it is, whatever its validators would make of it.
        """
        try:
            data = self._encode(state, "error")
        except ValueError:
            # Something was assigned in another form than its field's, such as a dict for a model.
            data = self._encode_in_declared_form(state)
        if data != known:
            # The collector would take twice as long as the check, to walk a copy that ends at once.
            must_pause = len(data) > _LARGE_BYTES and gc.isenabled()
            if must_pause:
                gc.disable()
            try:
                self._check_round_trip(state, data, was_stored)
            finally:
                if must_pause:
                    gc.enable()
        # Pydantic writes NaN as null by default. If nothing else changed, it was not compared.
        if self._names_nan or (data == known and b"null" in data):
            require_finite(state, "The state")
        return data

    def _check_round_trip(self, state: BaseModel, data: bytes, was_stored: bool) -> None:
        again = self._validate(data, state)
        if not (was_stored or _has_equal_fields(state, again)):
            _refuse_difference(state, again)

    def show(self, state: BaseModel, stored: bytes) -> bytes:
        """The JSON that clients get, with aliases and computed fields."""
        return stored if self._shown_as_stored else state.model_dump_json(by_alias=True).encode()

    def load(self, data: bytes, *, may_have_extra: bool = False) -> BaseModel:
        """Read stored state, unless that would drop a part of it.

        With `may_have_extra`, the caller keeps the fields that the model lacks. They are refused
        only if the state also lacks a field of the model, as it does after a rename.
        """
        try:
            state = self._parse_ignoring_extra(data) if may_have_extra else self.parse(data)
        except ValidationError as error:
            raise self._misfit(explain(error)) from None
        again = self._encode(state, False)
        if again != data:
            stored, kept = msgspec.json.decode(data), msgspec.json.decode(again)
            dropped = _first_dropped(stored, kept)
            if dropped and not may_have_extra:
                raise self._misfit(f"it has no field {dropped}")
            if dropped and (added := _first_dropped(kept, stored)):
                raise self._misfit(f"it has no field {dropped}, and a new field {added}")
        return state

    def _parse_ignoring_extra(self, data: bytes) -> BaseModel:
        """Even a model that forbids extra fields must take those that newer code has stored."""
        try:
            return self.parse(data)
        except ValidationError:
            if self._allows_extra:  # The setting below would hide what that model allows.
                raise
        return self.model.model_validate_json(data, by_alias=False, by_name=True, extra="ignore")

    def parse(self, data: bytes) -> BaseModel:
        validator = self.model.__pydantic_validator__
        state: BaseModel = validator.validate_json(data, by_alias=False, by_name=True)
        return state

    def from_client(self, data: bytes) -> BaseModel:
        try:
            return self.model.model_validate_json(data, by_alias=True, by_name=True)
        except ValidationError as error:
            raise InvalidInput(f"State update rejected: {explain(error)}") from None

    def _encode(self, state: BaseModel, warnings: Any) -> bytes:
        # A subclass's own fields are written too, or putting it in a model's place would not count
        # as a change.
        return self.model.__pydantic_serializer__.to_json(
            state,
            by_alias=False,
            round_trip=True,
            warnings=warnings,
            polymorphic_serialization=True,
        )

    def _encode_in_declared_form(self, state: BaseModel) -> bytes:
        try:
            data = self._encode(state, False)
        except ValueError as error:
            raise InvalidInput(f"The state is not JSON: {why_not_json(state, error)}") from None
        require_finite(state, "The state")
        declared = self._validate(data, state)
        _refuse_difference(state, declared, converting=True)
        overwrite(state, declared)
        return self._encode(state, False)

    def _validate(self, data: bytes, state: BaseModel) -> BaseModel:
        try:
            return self.parse(data)
        except ValidationError as error:
            require_finite(state, "The state")
            raise InvalidInput(f"The state does not fit {self._name}: {explain(error)}") from None

    def _misfit(self, reason: str) -> StoredDataError:
        return StoredDataError(
            f"The stored state does not fit {self._name}: {reason}. It is left as it is. "
            "Raise state_version, and convert it in migrate_state()."
        )


def _has_equal_fields(state: BaseModel, again: BaseModel) -> bool:
    """Like `==`, but without calling pydantic's slow comparison for each model of many."""
    fields = state.__dict__
    try:
        for name, new in again.__dict__.items():
            old = fields[name]
            if type(new) in (list, dict) and len(new) > 4 and type(old) is type(new):
                old, new = _unwrapped(old), _unwrapped(new)
            if old != new:
                return False
    except (AttributeError, KeyError, StopIteration, TypeError, ValueError, ArithmeticError):
        return False
    return state.__pydantic_extra__ == again.__pydantic_extra__


def _unwrapped(items: Any) -> object:
    values = items.values() if type(items) is dict else items
    if not isinstance(next(iter(values)), BaseModel):
        return items
    return [*items] if values is not items else None, [*map(_contents, values)]


def _refuse_difference(state: BaseModel, again: BaseModel, *, converting: bool = False) -> None:
    if difference := first_difference(state, again, converting=converting):
        raise InvalidInput(f"The state would not come back from storage as it is: {difference}.")


def overwrite(target: Any, source: Any) -> Any:
    """Make `target` equal to `source` in place, so that references into it stay good."""
    if type(target) is not type(source):
        return source
    if isinstance(target, BaseModel):
        overwrite(vars(target), vars(source))
        overwrite(target.model_extra, source.model_extra)
    elif isinstance(target, dict):
        merged = {key: overwrite(target.get(key), value) for key, value in source.items()}
        target.clear()
        target.update(merged)
    elif isinstance(target, list):
        # Items may have moved, so one is kept only where it is still equal.
        kept = [old if old == new else new for old, new in zip(target, source)]  # noqa: B905
        target[:] = kept + source[len(kept) :]
    else:
        return source
    return target


def _types_within(annotation: Any, seen: set[type]) -> Iterator[type]:
    origin = get_origin(annotation) or annotation
    if isinstance(origin, type) and origin not in seen:
        seen.add(origin)
        yield origin
        if issubclass(origin, BaseModel):
            for field in origin.model_fields.values():
                yield from _types_within(field.annotation, seen)
    for argument in get_args(annotation):
        yield from _types_within(argument, seen)


def _first_dropped(stored: Any, kept: Any) -> str | None:
    if not (suspects := list(_dropped_fields(stored, kept, ""))):
        return None
    # A set comes back in any order, so a field may only have moved along with its item.
    fewer = Counter(_field_paths(stored, "")) - Counter(_field_paths(kept, ""))
    return next((path for path in suspects if path in fewer), None)


def _field_paths(data: Any, path: str) -> Iterator[str]:
    if isinstance(data, dict):
        for key, value in data.items():
            yield path + key
            yield from _field_paths(value, f"{path}{key}.")
    elif isinstance(data, list):
        for item in data:
            yield from _field_paths(item, path)


def _dropped_fields(stored: Any, kept: Any, path: str) -> Iterator[str]:
    if isinstance(stored, dict) and isinstance(kept, dict):
        for key, value in stored.items():
            if key in kept:
                yield from _dropped_fields(value, kept[key], f"{path}{key}.")
            else:
                yield path + key
    elif isinstance(stored, list) and isinstance(kept, list):
        for old, new in zip(stored, kept):  # noqa: B905
            yield from _dropped_fields(old, new, path)
