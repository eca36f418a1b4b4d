import pytest


@pytest.mark.parametrize("key", ["num_envs", "restart"])
def test_set_rejects_batch_options(run_cli, key):
    result = run_cli("evaluate", "hold", "--set", f"{key}=2", expected_status=2)
    assert f"--set {key}: this is an option of a batch" in result.stderr
