"""What a class needs to take the place of one of TF-Agents': its gin bindings, and word of its overridden hooks."""

import abc
import copy
import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any

import gin


def replaces[T: type](stock: type) -> Callable[[T], T]:
    """Decorates a class whose first parameters are those of `stock`, so that gin's bindings for `stock` fill them.

    The class is not registered with gin, where a second `DqnAgent` would make that name ambiguous. It passes
    `isinstance` for `stock` if that is an abstract base class, as policies and networks are.
    """
    names = list(inspect.signature(stock.__init__).parameters)[1:]  # type: ignore[misc]

    def decorate(cls: Any) -> Any:
        init = cls.__init__

        @functools.wraps(init)
        def bound_init(self: Any, *args: Any, **kwargs: Any) -> None:
            if bindings := gin.get_bindings(stock, resolve_references=False):
                args, kwargs = args[len(names) :], dict(zip(names, args, strict=False)) | kwargs
                wanted = {
                    name: value for name, value in bindings.items() if kwargs.get(name, gin.REQUIRED) is gin.REQUIRED
                }
                kwargs |= copy.deepcopy(wanted)  # Copying is how gin evaluates references and macros.
            init(self, *args, **kwargs)

        cls.__init__ = bound_init
        if isinstance(stock, abc.ABCMeta):
            stock.register(cls)
        return cls

    return decorate


def overridden(instance: object, hooks: Iterable[str]) -> str | None:
    """Returns the first of the methods `hooks` that a user's subclass, or an assignment, has replaced."""
    for hook in hooks:
        module = getattr(getattr(instance, hook, overridden), "__module__", None) or ""
        if not module.startswith(("tfq_policies.", "tf_agents.")):
            return hook
    return None
