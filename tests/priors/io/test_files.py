from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from pcp_priors import read_table, write_table
from pcp_priors.io.files import get_cache_directory, write_files

resource = pytest.importorskip("resource")


@contextmanager
def limit_file_size(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize(
    "command_line",
    [
        "init . --from cxr4",
        "pool cxr4 cxr4 -o priors.csv",
        "export cxr4 -o book.xlsx",
        "show ph2-paper -o map.svg",
    ],
)
def test_a_full_disk_changes_no_file_and_says_what_to_do(priors_command, tmp_path, monkeypatch, command_line):
    monkeypatch.chdir(tmp_path)
    write_table(read_table("ph2"), "priors.csv")
    before = read_directory(tmp_path)
    with limit_file_size(8000):  # The concept file fits, and the provenance does not.
        result = priors_command(*command_line.split(), "--force")
    assert (result.exit_code, read_directory(tmp_path)) == (1, before)
    assert "not written" in result.stderr
    assert "Free some space" in result.stderr


@pytest.mark.parametrize("rename_count", [0, 1, 2])
def test_an_interrupted_table_is_absent_and_is_written_again_without_force(
    tmp_path, monkeypatch, rename_count
):
    table, replace, allowed = read_table("ph2"), Path.replace, iter([True] * rename_count)

    def replace_or_interrupt(partial, path):
        if not next(allowed, False):
            raise KeyboardInterrupt
        return replace(partial, path)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace_or_interrupt)
        with pytest.raises(KeyboardInterrupt):
            write_table(table, tmp_path / "t.csv")
    assert read_directory(tmp_path).keys() == set(["t.yaml", "t.provenance.json"][:rename_count])
    write_table(table, tmp_path / "t.csv")
    assert read_table(tmp_path / "t.csv").provenance == table.provenance


def test_concurrent_writes_leave_the_files_of_one_thread(tmp_path):
    def write_pair(index):
        write_files(dict.fromkeys([tmp_path / "a", tmp_path / "b"], bytes([index]) * 100_000))

    with ThreadPoolExecutor(8) as executor:
        list(executor.map(write_pair, range(64)))
    files = read_directory(tmp_path)
    assert files == dict.fromkeys("ab", files["a"][:1] * 100_000)


@pytest.mark.parametrize(("initial_mode", "expected_mode"), [(None, 0o700), (0o755, 0o700), (0o1777, 0o1777)])
def test_the_cache_is_private_unless_it_is_a_system_directory(
    tmp_path, monkeypatch, initial_mode, expected_mode
):
    directory = tmp_path / "cache"
    monkeypatch.setenv("PCP_CACHE_DIR", str(directory))
    if initial_mode:
        directory.mkdir()
        directory.chmod(initial_mode)
    assert get_cache_directory().stat().st_mode & 0o7777 == expected_mode
