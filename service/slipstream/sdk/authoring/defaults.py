"""Gives each operator's constructor the `default_args` that it takes."""

from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any

from slipstream.sdk import scope
from slipstream.sdk.params import ParamsDict
from slipstream.sdk.runtime.signatures import signature_info


def with_defaults(init: Callable[..., None]) -> Callable[..., None]:
    """Wrap one `__init__` of an operator's class hierarchy."""
    callee = signature_info(init)
    own = callee.positional[:1]  # self
    keywords = frozenset(callee.keywords).difference(own)
    required = [name for name in callee.required if name not in own]
    passes_on = callee.takes_any_keyword or "default_args" in keywords
    # As in Airflow, a subclass's constructor finds the DAG's params among its own.
    sees_params = ("params" in keywords or callee.takes_any_keyword) and not getattr(
        init, "__module__", ""
    ).startswith("slipstream.")

    @wraps(init)
    def construct(self: Any, /, *args: Any, **kwargs: Any) -> None:
        if args:
            raise TypeError(f"{type(self).__name__} takes keyword arguments only, such as task_id=...")
        dag, group = scope.place(kwargs.get("dag"), kwargs.get("task_group"))
        defaults = getattr(dag, "default_args", {})
        if group is not None and group.default_args:
            defaults = {**defaults, **group.default_args}
        if given := kwargs.pop("default_args", None):
            if type(given) is not dict and not isinstance(given, Mapping):
                raise TypeError(f"default_args must be a dict, not {given!r:.100}")
            defaults = {**defaults, **given}
        for name in defaults:
            if name in keywords and name not in kwargs:
                kwargs[name] = defaults[name]
        for name in required:
            if name not in kwargs:
                raise TypeError(f"{type(self).__name__} needs the argument {name!r}")
        if sees_params and type(self).__init__ is construct and getattr(dag, "params", None):
            kwargs["params"] = _over_dags(kwargs.get("params") or {}, dag)
        if passes_on:
            kwargs["default_args"] = dict(defaults)
        init(self, **kwargs)
        # This is the outermost constructor, so all attributes are set by now. An unmapped instance is left
        # alone, since it already has the dependencies of its mapped task.
        if type(self).__init__ is construct and not scope.unmapping:
            self.set_xcomargs_dependencies()
            self.__dict__["_sdk_draws_edges"] = True

    vars(construct)["operator_arguments"] = keywords
    return construct


def _over_dags(given: object, dag: Any) -> object:
    if not isinstance(given, Mapping):  # the subclass uses the name for something else
        return given
    params = ParamsDict.inherited(dag.params)
    params.merge(given)
    return params


def arguments_of(operator_class: type) -> frozenset[str]:
    """The names that any constructor in the class's hierarchy takes."""
    inits = (vars(base).get("__init__") for base in operator_class.__mro__)
    return frozenset(name for init in inits for name in getattr(init, "operator_arguments", ()))
