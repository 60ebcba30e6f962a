import pytest
import yaml

from tests.remote.kubernetes.control_plane import MANIFESTS, ControlPlane, CuttableProxy, Namespace
from tests.remote.kubernetes.kubelet import Kubelet


@pytest.fixture(scope="session")
def plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("kubernetes")).running() as running:
        yield running


@pytest.fixture
def namespace(plane):
    return Namespace(plane)


@pytest.fixture
def proxy(plane):
    with CuttableProxy(plane.port) as made:
        yield made


@pytest.fixture
def kubeconfig(namespace, proxy, tmp_path):
    """A kubeconfig for the manifests' service account, which has their Role and no other rights."""
    return namespace.plane.write_kubeconfig(
        tmp_path / "kubeconfig", namespace.token, namespace.name, proxy.port
    )


@pytest.fixture
def kubelet(namespace, tmp_path):
    with Kubelet(namespace, tmp_path / "pods", {"SCRATCH": str(tmp_path / "scratch")}) as made:
        yield made


@pytest.fixture
def template(tmp_path):
    """The manifests' Pod template, with an image that the fake kubelet has, and without tini."""
    pod = yaml.safe_load((MANIFESTS / "pod-template.yaml").read_text())
    pod["spec"]["containers"][0] |= {"image": "slipstream:test", "command": []}
    (path := tmp_path / "template.yaml").write_text(yaml.safe_dump(pod))
    return path
