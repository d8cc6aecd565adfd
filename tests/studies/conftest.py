import shutil

import pytest

import sakiko_jax as sj
from tests import planted


@pytest.fixture(scope="session")
def planted_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    planted.save_model(folder / "model")
    return folder / "model", planted.write_rows(folder / "rows.jsonl", planted.rows())


@pytest.fixture
def config(planted_files):
    return planted.config_for(*planted_files)


@pytest.fixture(scope="session")
def audit(planted_files, tmp_path_factory):
    """The planted fault's run folder and result."""
    workdir = tmp_path_factory.mktemp("audit")
    return workdir, sj.run(planted.config_for(*planted_files), workdir)


@pytest.fixture
def audit_copy(audit, tmp_path):
    return shutil.copytree(audit[0], tmp_path / "copy")
