import functools
import gc
import os
import shutil
from pathlib import Path

import hypothesis
import jax
import pytest

import sakiko_jax as sj

# Compiling is most of the tests' time, and these cut it to a third. XLA aborts on a flag that it
# does not know, so they are set only where they were tried.
if jax.__version__.startswith("0.10."):
    os.environ.setdefault(
        "XLA_FLAGS",
        "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true "
        "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1",
    )
# PyTorch's threads spin while they wait, which is many times slower beside a second test worker.
os.environ.setdefault("OMP_NUM_THREADS", "1")
jax.config.update("jax_num_cpu_devices", 8)  # For the tests that ask for a mesh.
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    """Keeps the tests out of the user's ledger and caches."""
    os.environ["SAKIKO_HOME"] = str(tmp_path_factory.mktemp("home"))
    os.environ.pop("SAKIKO_LEDGER", None)
    # Or a test of resuming, or of a changed model method, would be served another test's work.
    os.environ["SAKIKO_CACHE_GB"] = "0"


@pytest.fixture(scope="module", autouse=True)
def room_to_compile():
    """Each compiled program holds memory maps, and XLA aborts when Linux's 65,530 run out."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 25_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture(scope="session")
def benchmarks():
    if "SAKIKO_TEST_DATA" not in os.environ:
        pytest.skip("SAKIKO_TEST_DATA does not name a folder of benchmark files")
    return Path(os.environ["SAKIKO_TEST_DATA"])


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Gives a family's random model as (ours, PyTorch's), saved in several shards."""
    from tests import oracle

    @functools.cache
    def pair(family):
        folder = tmp_path_factory.mktemp(family)
        reference = oracle.tiny_model(family)
        reference.save_pretrained(folder, max_shard_size="50KB")
        return sj.load(folder, "float32"), reference

    return pair


@pytest.fixture
def compilations():
    """Grows by one for each program that is made."""
    made = []

    def note(event, *_, **__):
        made.extend([event] * event.endswith("jaxpr_to_mlir_module_duration"))

    jax.monitoring.register_event_duration_secs_listener(note)
    yield made
    jax.monitoring.unregister_event_duration_listener(note)


@pytest.fixture(scope="session")
def planted_files(tmp_path_factory):
    from tests import planted

    folder = tmp_path_factory.mktemp("planted")
    planted.save_model(folder / "model")
    return folder / "model", planted.write_rows(folder / "rows.jsonl", planted.rows())


@pytest.fixture
def config(planted_files):
    from tests import planted

    return planted.config_for(*planted_files)


@pytest.fixture(scope="session")
def audit(planted_files, tmp_path_factory):
    """The planted fault's run folder and result."""
    from tests import planted

    workdir = tmp_path_factory.mktemp("audit")
    # A first look, whichever tests have opened these rows before.
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SAKIKO_LEDGER", str(tmp_path_factory.mktemp("ledger")))
        return workdir, sj.run(planted.config_for(*planted_files), workdir)


@pytest.fixture
def audit_copy(audit, tmp_path):
    return shutil.copytree(audit[0], tmp_path / "copy")
