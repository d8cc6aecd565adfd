from sakiko_jax import cli
from tests import tiny


def test_both_configs_for_contributors_make_a_plan(tmp_path):
    tiny.write(tmp_path / "tiny")
    for name in ("paper", "agent"):
        config, workdir = tmp_path / "tiny" / f"{name}.py", tmp_path / name
        assert cli.main(["freeze", str(config), "--workdir", str(workdir)]) == 0
