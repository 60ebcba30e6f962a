"""Tries a connection with its provider's hook."""

import os

from slipstream.common.airflow_config import CONNECTION_PREFIX
from slipstream.common.words import storable
from slipstream.protocol.jobs import ConnectionJob, Tested
from slipstream.sdk.connections import Connection
from slipstream.sdk.runtime.masking import mask

_LONGEST_MESSAGE = 2_000


def try_connection(job: ConnectionJob) -> Tested:
    # The hook looks the connection up by its id, and the connection may never have been stored.
    os.environ[f"{CONNECTION_PREFIX}{job.conn_id}".upper()] = job.fields
    works, message = Connection.get(job.conn_id).test_connection()
    return Tested(works=works, message=storable(mask(message)[:_LONGEST_MESSAGE]))
