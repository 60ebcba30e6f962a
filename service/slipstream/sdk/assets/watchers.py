"""Asset watchers, which run triggers and record their events as asset events."""

from typing import TYPE_CHECKING, NoReturn

from slipstream.common import values
from slipstream.core.dag.assets import AssetUpdate
from slipstream.protocol.calls import AddAssetEvent
from slipstream.protocol.jobs import WatchJob
from slipstream.sdk.assets.definitions import Asset
from slipstream.sdk.assets.scheduling import awaited
from slipstream.sdk.exceptions import AirflowException
from slipstream.sdk.runtime.channel import ask
from slipstream.sdk.triggers.base import BaseTrigger, running
from slipstream.sdk.triggers.deferral import restore, save

if TYPE_CHECKING:
    from slipstream.sdk.authoring.dag import DAG

PAUSE = 1.0  # seconds before a trigger starts again, so that one which ends at once does not spin
GRACE = 60.0  # seconds for which the other watchers keep running, before one's failure ends the job


class AssetWatcher:
    def __init__(self, name: str, trigger: BaseTrigger) -> None:
        if not isinstance(trigger, BaseTrigger):
            raise TypeError(f"a watcher's trigger must be a BaseEventTrigger, not {trigger!r:.100}")
        self.name = name
        self.trigger = trigger


def watch(dag: "DAG", job: WatchJob) -> NoReturn:
    """Run an asset's watchers until one fails. The server logs the error, and starts the job again."""
    import asyncio

    for asset in awaited(dag.schedule):
        if isinstance(asset, Asset) and asset.key == job.key and asset.watchers:
            asyncio.run(_watch_all(asset))
    raise AirflowException(f"the schedule of {dag.dag_id!r} has no watched asset {job.key!r}")


async def _watch_all(asset: Asset) -> None:
    import asyncio

    tasks = [asyncio.create_task(_keep_watching(asset, watcher)) for watcher in asset.watchers]
    failed, others = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    if others:
        await asyncio.wait(others, timeout=GRACE)
    failed.pop().result()


async def _keep_watching(asset: Asset, watcher: AssetWatcher) -> NoReturn:
    import asyncio

    while True:
        # As in Airflow, each start has a new object, with nothing left from the last.
        async with running(restore(save(watcher.trigger))) as events:
            async for event in events:
                extra = values.encode({"from_trigger": True, "payload": event.payload})
                ask(AddAssetEvent(update=AssetUpdate(name=asset.name, uri=asset.uri, extra=extra)))
        await asyncio.sleep(PAUSE)
