import pytest

from tests.devtools.kit import Project


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    yield project
    assert project.leftovers() == []
    project.remove()
