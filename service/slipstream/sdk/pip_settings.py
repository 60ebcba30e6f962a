"""Translates pip's settings for indexes, certificates and constraints for uv, which does not read them."""

import configparser
import os
import sys
from pathlib import Path

from slipstream.common.errors import SlipstreamError


def for_uv() -> tuple[list[str], dict[str, str]]:
    """The flags and the environment for uv.

    URLs go in the environment, since other users can read a command line.
    """
    pip = _settings()
    defaults = {
        "UV_INDEX_URL": pip.get("index-url", ""),
        "UV_EXTRA_INDEX_URL": " ".join(pip.get("extra-index-url", "").split()),
        # pip takes the best version from all of its indexes, and uv only looks in the first that has any.
        "UV_INDEX_STRATEGY": "unsafe-best-match" if pip.get("extra-index-url") else "",
        "UV_FIND_LINKS": ",".join(pip.get("find-links", "").split()),
        "UV_INSECURE_HOST": " ".join(pip.get("trusted-host", "").split()),
        "UV_SYSTEM_CERTS": "true",
    }
    overrides = {
        "SSL_CERT_FILE": os.path.expanduser(pip.get("cert") or os.environ.get("REQUESTS_CA_BUNDLE", "")),
        "SSL_CLIENT_CERT": os.path.expanduser(pip.get("client-cert", "")),
        "HTTP_PROXY": pip.get("proxy", ""),
        "HTTPS_PROXY": pip.get("proxy", ""),
    }
    offline = configparser.RawConfigParser.BOOLEAN_STATES.get(pip.get("no-index", "").lower())
    flags = ["--no-index"] if offline else []
    # As flags, since uv drops the variable when the caller adds constraints of its own.
    constraints = os.environ.get("UV_CONSTRAINT") or pip.get("constraint", "")
    flags += [f"--constraints={os.path.expanduser(file)}" for file in constraints.split()]
    return flags, {**_given(defaults), **os.environ, **_given(overrides)}


def _given(variables: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if value}


def _settings() -> dict[str, str]:
    files = configparser.RawConfigParser()
    try:
        files.read(_files())
    except (configparser.Error, UnicodeError) as error:
        # The error's own text quotes the line, which may hold a password.
        where = getattr(error, "source", "pip.conf")
        raise SlipstreamError(f"pip's settings in {where} cannot be read") from None
    pairs = [pair for part in ("global", "install") if files.has_section(part) for pair in files.items(part)]
    pairs += [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_")]
    return {name.lower().replace("_", "-"): value for name, value in pairs if value}


def _files() -> list[Path]:
    """In pip's order: a later one overrides an earlier one."""
    chosen = os.environ.get("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return []
    shared = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)
    folders = [*(f"{folder}/pip" for folder in shared), "/etc", "/Library/Application Support/pip"]
    if not (chosen and os.path.exists(chosen)):
        personal = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
        folders += ["~/.pip", f"{personal}/pip", "~/Library/Application Support/pip"]
    files = [Path(os.path.expanduser(folder), "pip.conf") for folder in (*folders, sys.prefix)]
    return [*files, Path(chosen)] if chosen else files
