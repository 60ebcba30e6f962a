"""Reads a Pod template. It blocks, so it runs in a thread."""

import json
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml

from slipstream.common.limits import MB
from slipstream.protocol import pods
from slipstream.protocol.pods import Pod


def read_template(path: Path) -> Pod:
    """Raises ValueError for an unusable template. The result is cached, so callers must not modify it."""
    try:
        with path.open("rb") as file:
            data = file.read(MB + 1)
        if len(data) > MB:
            raise ValueError("it is larger than 1 MB")
        return _parsed(data)
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise ValueError(f"the Pod template {path} cannot be used: {cause}") from error


@lru_cache(16)
def _parsed(data: bytes) -> Pod:
    documents = _documents(data)
    found = [
        one.get("template") if one.get("kind") == "PodTemplate" else one
        for one in documents
        if isinstance(one, dict) and one.get("kind", "Pod") in ("Pod", "PodTemplate")
    ]
    if len(found) != 1:
        raise ValueError(f"it must hold one Pod, and holds {len(found) or 'none'}")
    pod = pods.tidy(found[0])
    if "containers" not in pod["spec"]:
        raise ValueError("it has no spec.containers")
    return pod


def _documents(data: bytes) -> Any:
    """Parse the YAML and pass it through JSON, which turns the dates that YAML infers back into text.

    Error messages never quote the file, since it may contain secrets.
    """
    try:
        return json.loads(json.dumps(list(yaml.safe_load_all(data)), default=str))
    except yaml.MarkedYAMLError as error:
        line = f" on line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = "; if it is part of a Helm chart, render it first" if b"{{" in data else ""
        raise ValueError(f"{error.problem}{line}{hint}") from None
    except yaml.YAMLError:
        raise ValueError("it is not text; save it as UTF-8") from None
    except (RecursionError, TypeError):
        raise ValueError("it is nested too deeply, or has a key that is not text") from None
