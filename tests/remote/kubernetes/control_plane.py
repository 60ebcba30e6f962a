"""A real kube-apiserver and etcd on loopback. No controller runs, and no kubelet."""

import contextlib
import http.client
import json
import os
import platform
import secrets
import socket
import socketserver
import ssl
import subprocess
import threading
import urllib.request
from pathlib import Path

import trustme
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.providers.systems import serving
from tests.support.proxy import relay
from tests.support.server import free_port

ROOT = Path(__file__).parents[3]
MANIFESTS = ROOT / "deploy/kubernetes"
PROGRAMS = ROOT / ".venv/kubernetes/bin"
IS_X86 = platform.machine() == "x86_64"
EMULATOR = [] if IS_X86 else ["qemu-x86_64", "-L", "/usr/x86_64-linux-gnu"]


class ControlPlane:
    def __init__(self, folder):
        self.folder, self.port, self.token = folder, free_port(), secrets.token_hex()
        self.authority = folder / "authority.pem"
        self._etcd = f"http://127.0.0.1:{free_port()}"

    @contextlib.contextmanager
    def running(self):
        assert (PROGRAMS / "kube-apiserver").exists(), "install it with `make .venv/kubernetes`"
        key = rsa.generate_private_key(65537, 2048).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
        (self.folder / "accounts.key").write_bytes(key)
        # The API server would make an RSA certificate, whose handshakes are slow under the emulator.
        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.authority)
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
            self.folder / "tls.pem"
        )
        (self.folder / "tokens.csv").write_text(f"{self.token},admin,1,system:masters\n")
        (self.folder / "etcd").mkdir()
        peer = f"http://127.0.0.1:{free_port()}"
        etcd = [
            *("etcd", f"--listen-client-urls={self._etcd}", f"--advertise-client-urls={self._etcd}"),
            *(f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"),
            f"--initial-cluster=default={peer}",
        ]
        api_server = [
            *(*EMULATOR, PROGRAMS / "kube-apiserver", f"--etcd-servers={self._etcd}"),
            *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", f"--secure-port={self.port}"),
            *("--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.0.0.0/24"),
            *("--tls-cert-file=tls.pem", "--tls-private-key-file=tls.pem"),
            *("--token-auth-file=tokens.csv", "--authorization-mode=RBAC"),
            *("--service-account-issuer=https://localhost", "--service-account-key-file=accounts.key"),
            "--service-account-signing-key-file=accounts.key",
            "--watch-cache=false",  # so that a watch expires when etcd is compacted
        ]
        environment = os.environ | ({} if IS_X86 else {"ETCD_UNSUPPORTED_ARCH": "arm64"})
        seldom_collecting = os.environ | {"GOGC": "400"}
        with (
            serving(etcd, self._revision, self.folder / "etcd", env=environment),
            serving(
                api_server,
                lambda: self.request("GET", "/readyz")[0] == 200,
                self.folder,
                env=seldom_collecting,
            ),
        ):
            yield self

    def request(self, method, path, body=None, token=None):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {token or self.token}", "Content-Type": kind}
        trust = ssl.create_default_context(cafile=self.authority)
        connection = http.client.HTTPSConnection("127.0.0.1", self.port, context=trust, timeout=60)
        with contextlib.closing(connection):
            connection.request(method, path, body and json.dumps(body), headers)
            response = connection.getresponse()
            is_json = response.headers.get_content_type() == "application/json"
            return response.status, json.load(response) if is_json else response.read()

    def call(self, method, path, body=None):
        status, answer = self.request(method, path, body)
        assert status < 300, answer
        return answer

    def write_kubeconfig(self, path, token, namespace=None, port=None):
        cluster = {
            "server": f"https://127.0.0.1:{port or self.port}",
            "certificate-authority": str(self.authority),
        }
        content = {
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [
                {"name": "test", "context": {"cluster": "test", "user": "test", "namespace": namespace}}
            ],
        }
        replace_file(path, yaml.safe_dump(content))
        return path

    def kubectl(self, *arguments):
        config = self.write_kubeconfig(self.folder / "admin.yaml", self.token)
        flags = [f"--kubeconfig={config}", f"--cache-dir={self.folder / 'cache'}"]
        return subprocess.run(
            [*EMULATOR, PROGRAMS / "kubectl", *flags, *arguments], capture_output=True, text=True
        )

    def forget_history(self):
        """Any watch that goes on from before now gets a 410."""
        self._ask_etcd("put", {"key": "eA==", "value": "eA=="})
        self._ask_etcd("compaction", {"revision": self._revision(), "physical": True})

    def _revision(self):
        return self._ask_etcd("range", {"key": "eA=="})["header"]["revision"]

    def _ask_etcd(self, verb, body):
        with urllib.request.urlopen(f"{self._etcd}/v3/kv/{verb}", json.dumps(body).encode()) as response:
            return json.load(response)


def replace_file(path, text):
    path.with_suffix(".draft").write_text(text)
    path.with_suffix(".draft").replace(path)


class Namespace:
    """A new one with the accounts and the Role of the manifests, and the server's token."""

    def __init__(self, plane):
        self.plane, self.name = plane, f"test-{secrets.token_hex(4)}"
        self.path = f"/api/v1/namespaces/{self.name}"
        self.rbac_path = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{self.name}"
        labels = {"pod-security.kubernetes.io/enforce": "baseline"}
        plane.call("POST", "/api/v1/namespaces", {"metadata": {"name": self.name, "labels": labels}})
        plane.call("POST", f"{self.path}/serviceaccounts", {"metadata": {"name": "default"}})
        for one in yaml.safe_load_all((MANIFESTS / "rbac.yaml").read_text()):
            group = self.path if one["apiVersion"] == "v1" else self.rbac_path
            plane.call("POST", f"{group}/{one['kind'].lower()}s", one)
        self.token = self.token_of("slipstream")

    def token_of(self, account):
        answer = self.plane.call("POST", f"{self.path}/serviceaccounts/{account}/token", {"spec": {}})
        return answer["status"]["token"]

    def pods(self):
        return self.plane.call("GET", f"{self.path}/pods")["items"]

    def names(self):
        return [pod["metadata"]["name"] for pod in self.pods()]

    def delete(self, name, *, force=False):
        self.plane.call("DELETE", f"{self.path}/pods/{name}", {"gracePeriodSeconds": 0} if force else None)

    def evict(self, name):
        """As `kubectl drain` does."""
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        self.plane.call("POST", f"{self.path}/pods/{name}/eviction", body)

    def allow(self, *verbs):
        rules = [{"apiGroups": [""], "resources": ["pods"], "verbs": verbs}]
        self.plane.call("PATCH", f"{self.rbac_path}/roles/slipstream", {"rules": rules})

    @contextlib.contextmanager
    def quota_used_up(self):
        quotas, none = f"{self.path}/resourcequotas", {"pods": "0"}
        self.plane.call("POST", quotas, {"metadata": {"name": "team"}, "spec": {"hard": none}})
        self.plane.call("PATCH", f"{quotas}/team/status", {"status": {"hard": none, "used": none}})
        yield
        self.plane.call("DELETE", f"{quotas}/team")


class CuttableProxy(socketserver.ThreadingTCPServer):
    """Carries TCP to a port, unless it is cut."""

    daemon_threads = True

    def __init__(self, upstream_port):
        super().__init__(("127.0.0.1", 0), None)
        self.port, self._upstream_port = self.server_address[1], upstream_port
        self._is_cut, self._connections = False, set()
        threading.Thread(target=self.serve_forever, args=[0.01]).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def finish_request(self, request, _address):
        self._connections.add(request)
        if not self._is_cut:
            with socket.create_connection(("127.0.0.1", self._upstream_port)) as upstream:
                relay(request, upstream)

    @contextlib.contextmanager
    def cut(self):
        self._is_cut = True
        for connection in list(self._connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        yield
        self._is_cut = False
