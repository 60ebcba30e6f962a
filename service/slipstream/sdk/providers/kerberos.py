"""Kerberos tickets, for the Spark provider."""

import socket
import subprocess

from slipstream.sdk.configuration import conf
from slipstream.sdk.exceptions import AirflowException


def get_kerberos_principal(principal: str | None) -> str:
    return principal or str(conf.get("kerberos", "principal")).replace("_HOST", socket.getfqdn())


def renew_from_kt(principal: str | None, keytab: str, exit_on_fail: bool = True) -> int:
    """Get a new ticket with `kinit`, and return its exit status."""
    command = [
        conf.get("kerberos", "kinit_path"),
        "-f" if conf.getboolean("kerberos", "forwardable") else "-F",
        "-a" if conf.getboolean("kerberos", "include_ip") else "-A",
        *("-r", f"{conf.getint('kerberos', 'reinit_frequency')}m"),
        *("-k", "-t", keytab),
        *("-c", conf.get("kerberos", "ccache")),
        get_kerberos_principal(principal),
    ]
    status = subprocess.run(command, stdin=subprocess.DEVNULL, check=False).returncode
    if status and exit_on_fail:
        raise AirflowException(f"kinit could not get a ticket from {keytab}: its exit status was {status}")
    return status
