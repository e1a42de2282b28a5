import shutil

import pytest

import relay_ops as relay
from tests.runtime.serving import image, upscale


@pytest.fixture(scope="session")
def exported(tmp_path_factory):
    """The example model, specialised for 2 x 3 doubled. Tests must not change it."""
    folder = tmp_path_factory.mktemp("exported") / "model"
    model = relay.compile(upscale(), specialize=False)
    model.specialize([image(2, 3), 2])
    model.export(folder)
    return folder


@pytest.fixture
def folder(exported, tmp_path):
    """A copy to damage, which also shows that a folder can be moved."""
    return shutil.copytree(exported, tmp_path / "moved é & $x")
