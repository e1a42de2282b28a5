import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _only_a_gpu_may_lack((yield), item.get_closest_marker("gpu") is not None)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _only_a_gpu_may_lack((yield), needs_gpu=False)


def _only_a_gpu_may_lack(report, needs_gpu):
    """In CI a test that skips for want of a tool, a package or data fails."""
    if report.skipped and os.environ.get("CI") and not needs_gpu:
        report.outcome, report.longrepr = "failed", f"only tests marked gpu may skip in CI: {report.longrepr}"
    return report


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    """Keep out of the user's cache. Workers of one run share a folder, as do runs that set RELAY_OPS_CACHE."""
    base = tmp_path_factory.getbasetemp()
    run_folder = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RELAY_OPS_CACHE", os.environ.get("RELAY_OPS_CACHE", str(run_folder / "cache")))
        yield


@pytest.fixture(scope="session")
def shared():
    """The folder of outside models, photos and recorded outputs, which lies beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip(f"the test data is not at {folder}")
    return folder
