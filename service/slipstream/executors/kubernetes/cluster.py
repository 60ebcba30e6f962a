"""Calls the Kubernetes API server. Importing its client is slow, so this module is imported in a thread."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, Self

import aiohttp
import msgspec
from kubernetes_asyncio import config
from kubernetes_asyncio.client import ApiClient, Configuration
from msgspec import Raw, Struct

from slipstream.executors.kubernetes.errors import BadPodError, ExpiredError, PostponedError, UnusableError
from slipstream.executors.kubernetes.status import Metadata, ObservedPod
from slipstream.protocol.pods import Pod

VERBS = ("create", "delete", "list", "watch")

_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_REQUEST_SECONDS = 40  # an admission webhook may take 30
_CONNECT_SECONDS = 5
_WATCH_SECONDS = 60  # A connection that was dropped silently is noticed soon after this time.
_MESSAGE_LENGTH = 1000
# RBAC, quotas and policies all refuse with 403.
_NO_PERMISSION = re.compile(r'cannot \w+ resource "')
_TRANSIENT = re.compile(r"(exceeded|failed|insufficient|unknown for) quota|because it is being terminated")


class _Refusal(Struct):
    code: int = 0
    reason: str = ""
    message: str = ""


class _Access(Struct):
    allowed: bool


class _Review(Struct):
    status: _Access


class _Listing(Struct):
    metadata: Metadata
    items: list[ObservedPod]


class _Event(Struct):
    type: str
    object: Raw


class _RefusedError(PostponedError):
    def __init__(self, refusal: _Refusal) -> None:
        super().__init__(f"Kubernetes answered {refusal.code}: {refusal.message[:_MESSAGE_LENGTH]}")
        self.refusal = refusal


class Cluster:
    """A client for one namespace, with the credentials that were current when it was created.

    Its calls raise UnusableError or PostponedError.
    """

    def __init__(self, configuration: Configuration, namespace: str) -> None:
        configuration.connection_pool_maxsize = 32
        configuration.disable_strict_ssl_verification = True  # for the reason in common/tls.py
        self._client = ApiClient(configuration)
        self._where = re.sub(r"//.*@", "//", str(configuration.host))
        self._pods = f"/api/v1/namespaces/{namespace}/pods"
        self._closed = False
        self.namespace = namespace

    @classmethod
    async def connect(cls, namespace: str | None) -> Self:
        configuration, files = Configuration(), os.environ.get("KUBECONFIG")
        in_cluster = not files and "KUBERNETES_SERVICE_HOST" in os.environ
        files = files or "~/.kube/config"
        if not in_cluster and not _any_exists(files):
            raise UnusableError(
                f"there is no Kubernetes configuration: this is not a Pod, and {files} does not exist; "
                "set KUBECONFIG"
            )
        try:
            if in_cluster:
                config.load_incluster_config(configuration)
                own = await asyncio.to_thread(_OWN_NAMESPACE.read_text)
                return cls(configuration, namespace or own.strip())
            async with asyncio.timeout(_REQUEST_SECONDS):  # it may run a program to get a token
                loader = await config.load_kube_config(files, None, configuration, persist_config=False)
            context = (loader.current_context or {})["context"]
            return cls(configuration, namespace or context.get("namespace") or "default")
        except Exception as error:
            # The loader raises many exception types, and its messages quote the file's entries, credentials
            # included.
            is_safe_to_quote = isinstance(error, config.ConfigException | OSError)
            cause = str(error).partition("{")[0] if is_safe_to_quote else ""
            source = "of this Pod's service account" if in_cluster else f"in {files}"
            raise UnusableError(
                f"the Kubernetes configuration {source} cannot be used: {cause or type(error).__name__}"
            ) from None

    async def close(self) -> None:
        self._closed = True
        await self._client.close()

    async def check_access(self) -> None:
        """Check that the server may manage Pods. Any authenticated user may request such an access review."""
        path, lacking = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", []
        for verb in VERBS:
            asked = {"namespace": self.namespace, "resource": "pods", "verb": verb}
            async with self._request("POST", path, {"spec": {"resourceAttributes": asked}}) as response:
                if not msgspec.json.decode(await response.read(), type=_Review).status.allowed:
                    lacking.append(verb)
        if lacking:
            raise UnusableError(
                f"the server may not {' or '.join(lacking)} Pods in the namespace {self.namespace}; "
                "bind its account to a Role that allows that"
            )

    async def create(self, pod: Pod) -> ObservedPod | None:
        """Create a Pod, or return None if it exists.

        Without strict validation, a misspelled field would be ignored.
        """
        try:
            async with self._request("POST", self._pods, pod, fieldValidation="Strict") as response:
                return msgspec.json.decode(await response.read(), type=ObservedPod)
        except _RefusedError as error:
            refusal = error.refusal
            if refusal.reason == "AlreadyExists":
                return None
            message = refusal.message[:_MESSAGE_LENGTH]
            if refusal.code in (400, 403, 413, 422) and not _TRANSIENT.search(message):
                raise BadPodError(f"Kubernetes refused its Pod: {message}") from None
            raise PostponedError(f"Kubernetes does not take its Pod yet: {message}") from None

    async def delete(self, pod: Metadata) -> None:
        """Delete a Pod, allowing it its own grace period."""
        try:
            body = {"preconditions": {"uid": pod.uid}}
            async with self._request("DELETE", f"{self._pods}/{pod.name}", body) as response:
                await response.read()
        except _RefusedError as error:
            if error.refusal.code not in (404, 409):
                raise

    async def list_pods(self, selector: str) -> tuple[list[ObservedPod], str]:
        """Return the matching Pods, and the resource version from which to watch them."""
        async with self._request("GET", self._pods, labelSelector=selector) as response:
            listing = msgspec.json.decode(await response.read(), type=_Listing)
        return listing.items, listing.metadata.resource_version

    async def watch(self, selector: str, version: str, on_event: Callable[[str, ObservedPod], None]) -> None:
        """Pass each event after `version` to `on_event` until the watch times out, starting with a synthetic
        BOOKMARK.
        """
        query = {"labelSelector": selector, "resourceVersion": version, "timeoutSeconds": str(_WATCH_SECONDS)}
        try:
            async with self._request(
                "GET", self._pods, watch="true", allowWatchBookmarks="true", **query
            ) as response:
                on_event("BOOKMARK", ObservedPod(Metadata(resource_version=version)))
                async for line in response.content:
                    event = msgspec.json.decode(line, type=_Event)
                    if event.type == "ERROR":
                        raise _RefusedError(msgspec.json.decode(event.object, type=_Refusal))
                    on_event(event.type, msgspec.json.decode(event.object, type=ObservedPod))
        except _RefusedError as error:
            # After etcd is restored from a backup, our resource version is newer than any that it knows.
            if error.refusal.code == 410 or "Too large resource version" in error.refusal.message:
                raise ExpiredError from None
            raise

    @asynccontextmanager
    async def _request(
        self, method: str, path: str, body: Any = None, **query: str
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Yield the raw response, since the client's model classes are slow to build and reject some valid
        objects.
        """
        if self._closed:
            raise PostponedError("the connection to Kubernetes is being renewed")
        seconds = _WATCH_SECONDS + 10 if "watch" in query else _REQUEST_SECONDS
        try:
            response = await self._client.call_api(
                path,
                method,
                query_params=list(query.items()),
                header_params={"Accept": "application/json"},
                body=body,
                auth_settings=["BearerToken"],
                _preload_content=False,
                _request_timeout=aiohttp.ClientTimeout(total=seconds, sock_connect=_CONNECT_SECONDS),
            )
            async with response:
                if not response.ok:
                    raise self._error(response.status, await response.read())
                yield response
        except (aiohttp.ClientError, OSError, config.ConfigException, ValueError) as error:
            # A ClientResponseError quotes the request, including its headers.
            cause = "" if isinstance(error, aiohttp.ClientResponseError) else str(error)
            raise UnusableError(
                f"the Kubernetes API server at {self._where} cannot be reached: "
                f"{cause or type(error).__name__}"
            ) from None

    def _error(self, status: int, body: bytes) -> Exception:
        try:
            refusal = msgspec.json.decode(body, type=_Refusal)
        except msgspec.DecodeError:
            return UnusableError(f"{self._where} answered {status}, and not as Kubernetes does")
        refusal.code = status
        if status == 401:
            return UnusableError(f"the Kubernetes API server at {self._where} refuses our credentials")
        if status == 403 and _NO_PERMISSION.search(refusal.message):
            return UnusableError(f"the server lacks a permission in Kubernetes: {refusal.message}")
        return _RefusedError(refusal)


def _any_exists(files: str) -> bool:
    return any(os.path.exists(os.path.expanduser(file)) for file in files.split(os.pathsep))
