"""A file or folder appears whole, or not at all."""

import pytest

from mlgraph import files


@pytest.mark.parametrize("name", ["out.png", "n" * 250 + ".png", "out"])
def test_a_draft_keeps_its_suffix_and_takes_the_place_of_the_old_file(tmp_path, name):
    (path := tmp_path / name).write_text("old")
    with files.replacing(path) as draft:
        draft.write_text("new")
        assert files.is_draft(draft.name) and path.read_text() == "old"
        assert draft.name.endswith(path.suffix)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "new"


@pytest.mark.parametrize("write", [lambda x: x.write_text("new"), lambda x: (x / "inner").mkdir(parents=True), id])
def test_an_interruption_leaves_only_the_old_file(tmp_path, write):
    (path := tmp_path / "out").write_text("old")
    with pytest.raises(KeyboardInterrupt), files.replacing(path) as draft:
        write(draft)
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"
