"""A fork server imports this module to read the providers' entry points once, for all of its tasks."""

from slipstream.sdk.providers import manager

manager.hooks()
manager.config_defaults()
