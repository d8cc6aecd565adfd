"""A cached model loads whatever the hub answers. The hub is a mock behind the real client."""

import json
import time

import huggingface_hub
import pytest
from huggingface_hub import constants
from huggingface_hub.utils import _http, httpx

import sakiko_jax as sj
from sakiko_jax.runs.folder import RunFolder
from tests import planted

NAME, COMMIT = "someone/planted", "a" * 40
FAULTS = {
    **{str(code): httpx.Response(code) for code in (401, 403, 404, 429, 500, 503)},
    "a page": httpx.Response(200, text="<html>Sign in to this network</html>"),
    "an error as JSON": httpx.Response(200, json={"error": "busy"}),
    "no commit": httpx.Response(200, json={"id": NAME}),
    "null": httpx.Response(200, text="null"),
    "timeout": httpx.ReadTimeout(""),
    "refused": httpx.ConnectError("refused"),
    "proxy": httpx.ProxyError("502 Bad Gateway"),
    "bad gzip": httpx.DecodingError("bad gzip"),
    "redirects": httpx.TooManyRedirects("a loop"),
}


@pytest.fixture
def snapshot(tmp_path, monkeypatch):
    """The planted model, in a cache of its own."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    repository = tmp_path / "models--someone--planted"
    (folder := repository / "snapshots" / COMMIT).mkdir(parents=True)
    planted.save_model(folder)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(COMMIT)
    return folder


@pytest.fixture
def hub(monkeypatch):
    """Makes the hub give a `fault`, but list any `files`. Returns the requests that it failed."""
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(time, "sleep", lambda seconds: None)  # Between the client's retries.

    def install(fault, files=()):
        def answer(request):
            if files and "/tree/" in request.url.path:
                listing = [{"type": "file", "path": f, "size": 1, "oid": "b" * 40} for f in files]
                return httpx.Response(200, text=json.dumps(listing))
            failed.append(request)
            if isinstance(fault, Exception):
                raise fault
            return httpx.Response(fault.status_code, content=fault.content)

        failed, transport = [], httpx.MockTransport(answer)
        huggingface_hub.set_client_factory(lambda: httpx.Client(transport=transport))
        return failed

    yield install
    huggingface_hub.set_client_factory(_http.default_client_factory)


@pytest.mark.parametrize("revision", [None, COMMIT])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_cached_model_loads_and_another_gets_one_message(snapshot, hub, fault, revision):
    failed = hub(FAULTS[fault])
    assert sj.load(NAME, revision=revision).folder == str(snapshot)
    assert failed
    with pytest.raises(sj.InputError, match=r"'someone/other' .* Hugging Face hub \(\S"):
        sj.load("someone/other", revision=revision)


def test_a_cache_may_lack_a_file_that_is_not_read_but_no_shard(snapshot, hub):
    files = [path.name for path in snapshot.iterdir()]
    failed = hub(FAULTS["503"], [*files, "onnx/config.json"])
    assert sj.load(NAME, revision=COMMIT).folder == str(snapshot)
    assert failed
    (snapshot / "model.safetensors").unlink()
    with pytest.raises(sj.InputError, match=r"missing \(model\.safetensors\)\. Check"):
        sj.load(NAME, revision=COMMIT)


def test_a_run_resumes_at_its_pinned_revision(snapshot, hub, config, tmp_path):
    config.model.name = NAME
    hub(FAULTS["500"])
    sj.freeze(config, tmp_path / "run")
    failed = hub(FAULTS["proxy"])
    sj.run(config, tmp_path / "run", development_only=True)
    assert any(COMMIT in request.url.path for request in failed)
    folder = RunFolder(tmp_path / "run")
    assert folder.ledger.find("sealed") and folder.plan()["model"]["revision"] == COMMIT
