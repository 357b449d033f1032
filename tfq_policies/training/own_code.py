"""Makes the parts that a setting names: a user's own network, preprocessor, loss, optimizer, exploration or head."""

import contextlib
import inspect
import pkgutil
from collections.abc import Iterator
from typing import Any

from tfq_policies.errors import ConfigError, TfqError
from tfq_policies.runs.config import Config


def imported(config: Config, key: str) -> Any:
    """Returns the object that a setting is, or names as `module:name`."""
    named = getattr(config, key)
    try:
        return pkgutil.resolve_name(named) if isinstance(named, str) else named
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigError(f"Cannot import the {key} {named!r}: {error}. Write it as module:name.") from error


def instance(config: Config, key: str, kind: type) -> Any:
    """Returns a setting's object, which must be a `kind`. A class is instantiated without arguments."""
    with blaming(config, key):
        part = imported(config, key)
        part = part() if inspect.isclass(part) else part
    if not isinstance(part, kind):
        raise ConfigError(f"The {key} {getattr(config, key)!r} is not a tfq_policies.{kind.__name__}.")
    return part


@contextlib.contextmanager
def blaming(config: Config, key: str) -> Iterator[None]:
    """Reports the failure of a user's own code as that of its setting."""
    try:
        yield
    except Exception as error:
        if isinstance(error, TfqError) or not getattr(config, key):
            raise
        raise ConfigError(f"The {key} {getattr(config, key)!r} failed: {type(error).__name__}: {error}") from error
