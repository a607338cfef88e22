import os
import shutil
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from playwright.sync_api import sync_playwright
from support import STORED

settings.register_profile("seeded", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _private_environment(tmp_path_factory):
    """Tests leave the user's cache and W&B account alone."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("POINTURRL_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("WANDB_MODE", "offline")
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        for name in ("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
            patch.setenv(name, str(tmp_path_factory.mktemp("wandb")))
        yield


@pytest.fixture(autouse=True)
def _seeded_in_scratch_folder(tmp_path, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def shared(pytestconfig):
    """The folder of real data and oracles, which may not be redistributed."""
    if not os.environ.get("POINTURRL_TEST_DATA"):
        pytest.skip("POINTURRL_TEST_DATA is not set")
    return (pytestconfig.invocation_params.dir / Path(os.environ["POINTURRL_TEST_DATA"])).resolve()


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs CUDA")
    return request.param


@pytest.fixture(scope="session")
def stored():
    """The path of a very small checkpoint of a task, trained on generated shapes."""
    return lambda task: STORED / f"{task}.ckpt"


@pytest.fixture
def page():
    """A page in a browser without a network. An error, a dialog or a request for another file fails the test."""
    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=browser)
        page, faults = chromium.new_page(offline=True), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog), dialog.dismiss()))
        page.on("request", lambda request: request.is_navigation_request() or faults.append(request.url))
        yield page
        chromium.close()
    assert not faults
