"""This machine and this process's user, under the names that a try shows."""

import os
import pwd
import socket
from functools import cache
from typing import NamedTuple

from slipstream.common.words import storable

LOCAL_WORKER = "local"  # the worker that a try shows if it ran on a server's own host


class Host(NamedTuple):
    hostname: str
    unixname: str


@cache
def this_host() -> Host:
    try:
        user = pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:  # a container may run under any id
        user = str(os.geteuid())
    return Host(storable(socket.gethostname()), storable(user))
