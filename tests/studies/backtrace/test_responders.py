"""Who answers: a model that runs here, and a stub of an endpoint."""

import http.server
import json
import subprocess
import sys
import threading
import time

import pandas as pd
import pytest

import sakiko_jax as sj
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.studies import configs
from sakiko_jax.studies.backtrace import endpoint
from sakiko_jax.studies.backtrace.responders import responder_for
from sakiko_jax.studies.backtrace.result import BacktraceResult
from tests.typed import assert_typed

KEY = "sk-not-a-real-key-123"


@pytest.fixture
def stub():
    """A loopback endpoint. `stub.fault(n)` says how the nth request goes wrong.

    `stub.answer(request)` may give a status and a body in place of the usual ones.
    """

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            with lock:
                server.seen.append(request["messages"])
                fault = server.fault(len(server.seen))
            if fault == "hang":
                server.released.wait(60)
                return
            system = request["messages"][0]["content"]
            message = {
                "role": "assistant",
                "content": f"Answer: no\n{self.headers['Authorization']}",
            }
            if "sourdough" in system:
                message = {"role": "assistant", "content": None, "refusal": "No."}
            if "sonnet" in system:
                message["content"] = ""
            reason = "length" if "Count the rules" in system else "stop"
            usual = fault or 200, {"choices": [{"message": message, "finish_reason": reason}]}
            status, body = server.answer(request) or usual
            self.send_response(status)
            for name, value in {"Content-Type": "application/json", "retry-after-ms": "1"}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_):
            pass

    lock, server = threading.Lock(), http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.seen, server.fault, server.released = [], lambda _: None, threading.Event()
    server.answer = lambda _: None
    server.settings = {
        "endpoint.url": f"http://127.0.0.1:{server.server_port}/v1",
        "endpoint.model": "m",
        "logic.tasks": "2",
    }
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPENAI_API_KEY", KEY)
        patch.setenv("no_proxy", "127.0.0.1")
        yield server
    server.released.set()
    server.shutdown()


def test_an_endpoint_with_rate_limits_and_time_outs(stub, tmp_path):
    stub.fault = lambda n: "hang" if n == 2 else 429 if n % 3 == 0 and n < 12 else None
    result = sj.run(
        configs.resolve("own_skill", stub.settings | {"endpoint.timeout": "3"}), tmp_path
    )
    assert_typed(result, BacktraceResult)
    conditions = result["suites"]["logic"]["conditions"]
    expected = {
        "correct": "complete",
        "irrelevant": "refused",
        "name_swap": "empty",
        "content_swap": "cut off",
    }
    assert {name: conditions[name]["statuses"] for name in expected} == {
        k: {v: 2} for k, v in expected.items()
    }
    assert [conditions[name]["reliance"]["value"] for name in expected] == [0, None, None, None]
    records = pd.read_parquet(tmp_path / "records")
    assert "[key]" in records["trace"][0]
    assert KEY not in records.to_json()
    assert not any(
        KEY.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()
    )


def test_a_killed_or_failed_run_pays_for_nothing_twice(stub, tmp_path):
    config = configs.resolve("own_skill", stub.settings | {"endpoint.concurrency": "1"})
    whole, needed = sj.run(config, tmp_path / "whole"), len(stub.seen)
    stub.seen.clear()
    stub.fault = {6: "hang", 20: 401}.get
    flags = [f"--config.{key}={value}" for key, value in stub.settings.items()]
    command = [
        sys.executable,
        "-m",
        "sakiko_jax",
        "run",
        "own_skill",
        "--workdir",
        tmp_path / "run",
        *flags,
    ]
    with subprocess.Popen([*command, "--config.endpoint.concurrency=1"]) as process:
        while len(stub.seen) < 6:
            assert process.poll() is None
            time.sleep(0.02)
        process.kill()
    with pytest.raises(sj.InputError, match=r"endpoint failed.*401") as failure:
        sj.run(config, tmp_path / "run")
    assert KEY not in str(failure.value)
    assert sj.run(config, tmp_path / "run") == whole
    assert len(stub.seen) == needed + 2


def asked(stub, **settings):
    config = configs.resolve("own_skill", stub.settings | settings)
    return endpoint.connect(config.endpoint)([{"role": "user", "content": "Hi"}], 8)


@pytest.mark.parametrize(
    "error",
    [
        {"code": 400, "message": "This model's maximum context length is 8 tokens."},
        {"code": 400, "type": "exceed_context_size_error", "message": "Too many."},
    ],
)
def test_a_prompt_that_is_too_long_for_a_server_is_cut_off(stub, error):
    stub.answer = lambda _: (400, {"error": error})
    assert asked(stub).status == "cut off"


def test_a_reply_in_parts_is_read_without_its_reasoning(stub):
    parts = [{"type": "thinking", "thinking": "Hm."}, *({"type": "text", "text": x} for x in "ab")]
    choice = {"message": {"role": "assistant", "content": parts}, "finish_reason": "stop"}
    stub.answer = lambda _: (200, {"choices": [choice]})
    assert asked(stub).text == "ab"


def test_a_model_that_takes_no_temperature_runs_only_at_its_own(stub):
    error = {"message": "Unsupported parameter: 'temperature' is not supported with this model."}
    stub.answer = lambda request: "temperature" in request and (400, {"error": error})
    with pytest.raises(sj.InputError, match=r"set endpoint\.temperature=1"):
        asked(stub)
    assert asked(stub, **{"endpoint.temperature": "1"}).status == "complete"


def test_an_endpoint_has_no_default(tmp_path):
    with pytest.raises(sj.InputError, match=r"both endpoint\.url"):
        sj.freeze(configs.resolve("backtrace_demo", {"endpoint.model": "m"}), tmp_path)


def test_a_conversation_with_no_room_is_cut_off_and_the_rest_keep_their_rows(
    planted_files, tmp_path
):
    settings = {"model.name": str(planted_files[0]), "execution.block": "64"}
    responder = responder_for(configs.resolve("own_skill", settings), None)
    conversations = [[{"role": "user", "content": text}] for text in ("w0 " * 100, "w0 chat")]
    too_long, short = responder.replies(
        "Answers", conversations, 2, RunFolder(tmp_path), lambda row, text: f"row {row}"
    )
    assert (too_long.status, too_long.text, too_long.action) == ("cut off", "", "")
    assert short.action == "row 1"
