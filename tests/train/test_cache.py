import errno
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from pcp_priors import InputError
from pcp_train.cache import FeatureCache, ThumbnailCache, Usage, cache_contents, clear_cache

VECTORS = {"a": b"\n" * 8, "b": bytes(range(8))}


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("PCP_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("PCP_CACHE_GB", raising=False)
    return tmp_path


def read_cache(images="ab", key="key"):
    return {digest: vector.tobytes() for digest, vector in FeatureCache(key).read_vectors(images)}


def write_cache(cache, vectors):
    cache.write_vectors({digest: np.frombuffer(content, np.uint8) for digest, content in vectors.items()})


def list_files(cache_directory):
    return {path for path in cache_directory.rglob("*") if path.is_file()}


def decrease_access_times(cache_directory):
    for path in list_files(cache_directory):
        os.utime(path, (path.stat().st_mtime - 60,) * 2)


def test_vectors_come_back_once_each_and_only_to_their_extractor():
    many = {str(number): bytes([number % 256]) * 4 for number in range(600)}
    write_cache(FeatureCache("key"), many)
    write_cache(FeatureCache("key"), {"7": many["7"]})
    assert sorted(digest for digest, _ in FeatureCache("key").read_vectors([*many, "other"])) == sorted(many)
    assert read_cache(many) == many
    assert read_cache("7") == {"7": many["7"]}
    assert read_cache(many, "another key") == {}


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda content: content[:-4],
        lambda content: content + b"more",
        lambda content: content[:-1] + b"x",
        lambda content: content.replace(b'"a"', b'"z"'),
        lambda content: b"",
        lambda content: b"12",
        lambda content: b"\xff" * 100,
    ],
)
def test_a_damaged_file_is_never_used_and_is_replaced(cache_directory, corrupt, caplog):
    write_cache(FeatureCache("key"), VECTORS)
    (file,) = list_files(cache_directory)
    write_cache(FeatureCache("key"), {"c": b"kept"})
    file.write_bytes(corrupt(file.read_bytes()))
    assert read_cache("abc") == {"c": b"kept"}
    assert f"{file} is damaged" in caplog.text
    assert not file.exists()
    write_cache(FeatureCache("key"), VECTORS)
    assert read_cache() == VECTORS


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_full_or_read_only_cache_is_still_read_and_warns_once(cache_directory, monkeypatch, caplog, code):
    def raise_error(*_):
        raise OSError(code, os.strerror(code))

    def write_half(path, content):
        path.touch()
        raise_error()

    cache = FeatureCache("key")
    write_cache(cache, VECTORS)
    before = list_files(cache_directory)
    monkeypatch.setattr(Path, "write_bytes", write_half)
    monkeypatch.setattr(os, "utime", raise_error)
    write_cache(cache, {"c": b"1"})
    write_cache(cache, {"d": b"2"})
    assert caplog.text.count(os.strerror(code)) == 1
    assert ThumbnailCache().get_or_create_file("a", lambda: b"thumbnail") is None
    assert (read_cache("abcd"), list_files(cache_directory)) == (VECTORS, before)


def test_a_cache_directory_that_is_a_file_costs_only_time(write_file, monkeypatch, caplog):
    monkeypatch.setenv("PCP_CACHE_DIR", str(write_file("file", "user_files")))
    write_cache(FeatureCache("key"), VECTORS)
    assert read_cache() == {}
    assert "set PCP_CACHE_DIR" in caplog.text


WORKER_SCRIPT = """
import sys
import numpy as np
from pcp_train.cache import FeatureCache
cache = FeatureCache("key")
print(flush=True), input()
for number in range(200):
    cache.write_vectors({f"{sys.argv[1]}{number}": np.full(1000, number, np.uint8)})
    for image, vector in cache.read_vectors(f"{run}{n}" for run in "xy" for n in range(number)):
        assert vector.tobytes() == bytes([int(image[1:])]) * 1000
"""


def test_two_runs_read_write_and_evict_in_one_cache(monkeypatch):
    monkeypatch.setenv("PCP_CACHE_GB", "0.00002")
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    runs = [
        subprocess.Popen([sys.executable, "-c", WORKER_SCRIPT, name], bufsize=0, **pipes) for name in "xy"
    ]
    for run in runs:
        run.stdout.readline()
    for run in runs:
        run.stdin.write(b"\n")
    assert [(run.communicate()[1], run.returncode) for run in runs] == [(b"", 0)] * 2
    assert read_cache(["x199", "y199"])
    assert cache_contents().features.size < 22_000


def test_the_least_recently_used_goes_first_and_replies_never(cache_directory, monkeypatch):
    monkeypatch.setenv("PCP_CACHE_GB", "0.0000035")
    reply = cache_directory / "replies" / f"{'0' * 64}.json"
    reply.parent.mkdir()
    reply.write_bytes(bytes(5000))
    cache, thumbnails = FeatureCache("key"), ThumbnailCache()
    write_cache(cache, {"a": bytes(1000)})
    decrease_access_times(cache_directory)
    thumbnail = thumbnails.get_or_create_file("x", lambda: bytes(1000))
    decrease_access_times(cache_directory)
    write_cache(cache, {"b": bytes(1000)})
    decrease_access_times(cache_directory)
    read_cache("a")
    write_cache(cache, {"c": bytes(1000)})
    assert not thumbnail.exists()
    write_cache(cache, {"d": bytes(1000)})
    write_cache(cache, {"larger than the limit": bytes(4000)})
    assert read_cache("abcd").keys() == {*"acd"}
    assert reply.exists()


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_other_users_cannot_enter_the_cache(cache_directory, monkeypatch):
    root = cache_directory / "new"
    monkeypatch.setenv("PCP_CACHE_DIR", str(root))
    write_cache(FeatureCache("key"), VECTORS)
    ThumbnailCache().get_or_create_file("x", lambda: b"thumbnail")
    assert [(root / name).stat().st_mode & 0o077 for name in (".", "features", "thumbnails")] == [0, 0, 0]


def test_a_file_of_the_previous_release_is_counted_and_cleared(cache_directory, write_file):
    (cache_directory / "features").mkdir()
    path = write_file(f"features/{'0' * 32}-{'0' * 64}.vectors", "old")
    assert (clear_cache().features, path.exists()) == (Usage(1, 3), False)


def test_a_thumbnail_is_rendered_once():
    first = ThumbnailCache().get_or_create_file("x", lambda: b"first")
    assert (
        ThumbnailCache().get_or_create_file("x", lambda: b"second").read_bytes()
        == first.read_bytes()
        == b"first"
    )


def test_clearing_takes_only_what_the_toolkit_made_and_replies_only_if_asked(cache_directory, write_file):
    write_cache(FeatureCache("key"), VECTORS)
    (vectors,) = list_files(cache_directory)
    size = vectors.stat().st_size
    write_file(f"features/.{vectors.name}.123.partial", b"half")
    ThumbnailCache().get_or_create_file("x", lambda: b"thumbnail")
    (cache_directory / "replies").mkdir()
    reply = write_file(f"replies/{'0' * 64}.json", "{}")
    user_files = {
        write_file(name, "user_files")
        for name in ["a.txt", "features/a.vectors", f"thumbnails/{'0' * 64}.jpg", "replies/a.json"]
    }

    contents, deleted = cache_contents(), clear_cache()
    assert (contents.folder, contents.limit, contents.replies) == (cache_directory, 10**10, Usage(1, 2))
    assert (
        (contents.features, contents.thumbnails)
        == (deleted.features, deleted.thumbnails)
        == (Usage(2, size + 4), Usage(1, 9))
    )
    assert list_files(cache_directory) == user_files | {reply}
    assert clear_cache(replies=True).replies == Usage(1, 2)
    assert list_files(cache_directory) == user_files


@pytest.mark.parametrize("limit", ["10GB", "-1", "nan", "inf"])
def test_a_limit_that_is_no_size_is_refused(monkeypatch, limit):
    monkeypatch.setenv("PCP_CACHE_GB", limit)
    with pytest.raises(InputError, match="PCP_CACHE_GB"):
        FeatureCache("key")
