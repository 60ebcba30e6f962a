"""Assets, which Airflow 2 calls datasets, and the object storage that they often name."""

EXPORTS = {
    "assets.decorators": "asset",
    "assets.definitions": "Asset AssetAlias AssetAll AssetAny Dataset",
    "assets.events": "Metadata",
    "assets.scheduling": "AssetOrTimeSchedule",
    "assets.watchers": "AssetWatcher",
}

_REFERENCES = "AssetNameRef AssetRef AssetUriRef BaseAsset Model"
_ACCESSORS = "InletEventsAccessors OutletEventAccessor OutletEventAccessors"

NOT_NATIVE = {
    "assets.definitions": f"AssetAccessControl {_REFERENCES}",
    "assets.events": f"{_ACCESSORS} TriggeringAssetEventsAccessor",
    "assets.history": "AssetEvent",
    "assets.scheduling": "AssetTriggeredTimetable DatasetOrTimeSchedule DatasetTriggeredTimetable",
    "storage": "ObjectStoragePath",  # not among the exports, as it needs an optional library
}

_DATASETS = "Dataset DatasetAlias=AssetAlias DatasetAll=AssetAll DatasetAny=AssetAny BaseDataset=BaseAsset"
_ASSETS = "Asset AssetAlias AssetAll AssetAny AssetWatcher AssetAccessControl"

OFFERS = {
    "": "Asset Dataset",
    "datasets": _DATASETS,
    "datasets.metadata": "Metadata",
    "io.path": "ObjectStoragePath",
    "sdk": f"{_ASSETS} asset Metadata AssetOrTimeSchedule ObjectStoragePath",
    "sdk.definitions.asset": f"{_ASSETS} {_REFERENCES} Dataset",
    "sdk.definitions.asset.decorators": "asset",
    "sdk.definitions.asset.metadata": "Metadata",
    "sdk.definitions.timetables.assets": "AssetOrTimeSchedule AssetTriggeredTimetable",
    "sdk.execution_time.comms": "AssetEventDagRunReferenceResult=AssetEvent AssetEventResult=AssetEvent",
    "sdk.execution_time.context": f"{_ACCESSORS} TriggeringAssetEventsAccessor",
    "sdk.io": "ObjectStoragePath",
    "sdk.io.path": "ObjectStoragePath",
    "timetables.assets": "AssetOrTimeSchedule",
    "timetables.datasets": "DatasetOrTimeSchedule",
    "timetables.simple": "AssetTriggeredTimetable DatasetTriggeredTimetable",
    "utils.context": _ACCESSORS,
}

ONLY_IN_AIRFLOW3 = ("airflow.Asset",)
