import pytest
import yaml

from tests.remote.kubernetes.control_plane import MANIFESTS, Cable, ControlPlane, Namespace
from tests.remote.kubernetes.kubelet import Kubelet


@pytest.fixture(scope="session")
def plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("kubernetes")).running() as running:
        yield running


@pytest.fixture
def namespace(plane):
    return Namespace(plane)


@pytest.fixture
def cable(plane):
    with Cable(plane.port) as made:
        yield made


@pytest.fixture
def kubeconfig(namespace, cable, tmp_path):
    """Of the manifests' service account, which has their Role and no more."""
    return namespace.plane.write_kubeconfig(
        tmp_path / "kubeconfig", namespace.token, namespace.name, cable.port
    )


@pytest.fixture
def kubelet(namespace, tmp_path):
    with Kubelet(namespace, tmp_path / "pods", {"SCRATCH": str(tmp_path / "scratch")}) as made:
        yield made


@pytest.fixture
def template(tmp_path):
    """The manifests' own, with an image that the stand-in has. That holds no tini."""
    pod = yaml.safe_load((MANIFESTS / "pod-template.yaml").read_text())
    pod["spec"]["containers"][0] |= {"image": "slipstream:test", "command": []}
    (path := tmp_path / "template.yaml").write_text(yaml.safe_dump(pod))
    return path
