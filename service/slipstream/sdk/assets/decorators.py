"""`@asset`: a function that is at once an asset, the task that updates it, and that task's DAG."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from slipstream.sdk.assets.definitions import Asset, AssetAll, AssetNameRef, BaseAsset
from slipstream.sdk.authoring.dag import DAG
from slipstream.sdk.decorators import TaskFunction
from slipstream.sdk.operators.python import PythonOperator
from slipstream.sdk.runtime.signatures import signature_info

_FROM_CONTEXT = ("self", "context", "outlet_events")


class _AssetMainOperator(PythonOperator):
    """The task behind `@asset`.

    Each parameter without a default names an inlet, except `self`, `context` and `outlet_events`.
    """

    def __init__(self, *, python_callable: Callable[..., Any], own: BaseAsset, **kwargs: Any) -> None:
        callee = signature_info(python_callable)
        for name, parameter in callee.signature.parameters.items():
            if name not in callee.keywords and parameter.default is parameter.empty:
                raise TypeError(f"a function under @asset takes named parameters only, unlike {parameter}")
        inlets = [AssetNameRef(name) for name in callee.required if name not in _FROM_CONTEXT]
        super().__init__(python_callable=python_callable, inlets=inlets, **kwargs)
        self._own = own

    def determine_kwargs(self, context: Mapping[str, Any]) -> Mapping[str, Any]:
        from slipstream.sdk.assets.history import resolve

        offered = {"self": self._own, "context": context, "outlet_events": context["outlet_events"]}
        return {
            name: offered[name] if name in offered else resolve(AssetNameRef(name), context["dag_run"])
            for name in signature_info(self.python_callable).required
        }


def _make_dag(
    function: Callable[..., Any], own: BaseAsset, default_id: str, options: Mapping[str, Any]
) -> None:
    dag_options = {"catchup": False, **options, "dag_id": options.get("dag_id") or default_id}
    with DAG(**dag_options):
        if not isinstance(function, TaskFunction):
            _AssetMainOperator(
                task_id=function.__name__, python_callable=function, own=own, outlets=list(own.leaves())
            )
        elif "outlets" in function.kwargs:
            raise TypeError("a @task under @asset cannot have outlets of its own")
        else:
            function.override(outlets=list(own.leaves()))()


class asset:
    """Takes the arguments of `Asset`, and those of `DAG`, of which `schedule` is required."""

    def __init__(
        self,
        *,
        schedule: Any,
        name: str | None = None,
        uri: object = None,
        group: str | None = None,
        extra: Mapping[str, Any] | None = None,
        watchers: Iterable[Any] | None = None,
        **dag_options: Any,
    ) -> None:
        self._name = name
        self._asset_options: dict[str, Any] = {
            "uri": uri,
            "group": group,
            "extra": extra,
            "watchers": watchers,
        }
        self._dag_options = {"schedule": schedule, **dag_options}

    def __call__(self, function: Callable[..., Any]) -> Asset:
        made = Asset(self._name or function.__name__, **self._asset_options)
        _make_dag(function, made, made.name, self._dag_options)
        return made

    @staticmethod
    def multi(
        *, schedule: Any, outlets: Iterable[BaseAsset], **dag_options: Any
    ) -> Callable[[Callable[..., Any]], AssetAll]:
        """One function that updates several assets. As a schedule, it means all of them."""
        made = AssetAll(*outlets)
        if not made.objects:
            raise ValueError("@asset.multi needs at least one outlet")

        def decorate(function: Callable[..., Any]) -> AssetAll:
            _make_dag(function, made, function.__name__, {"schedule": schedule, **dag_options})
            return made

        return decorate
