import pytest


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Where tuned profiles are kept."""
    monkeypatch.setenv("MLGRAPH_TUNING", str(tmp_path / "profiles"))
    monkeypatch.delenv("MLGRAPH_PROFILE", raising=False)
    return tmp_path / "profiles"
