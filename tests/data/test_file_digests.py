import hashlib
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench.store import file_digests
from bench.store.file_digests import copy_cache, digest_files, read_status


@pytest.fixture
def hashed_groups(monkeypatch):
    """Caches every digest, in groups of two files, and lists the groups that are read."""
    groups, hash_group = [], file_digests._hash_group
    for name, value in (("MIN_CACHED_BYTES", 0), ("TIMESTAMP_RESOLUTION_NS", 0), ("FILES_PER_GROUP", 2)):
        monkeypatch.setattr(file_digests, name, value)
    monkeypatch.setattr(file_digests, "_hash_group", lambda files: groups.append(files) or hash_group(files))
    return groups


def write_files(directory, contents):
    for index, content in enumerate(contents):
        (directory / str(index)).write_bytes(content)
    return [read_status(directory / str(index)) for index in range(len(contents))]


@given(st.lists(st.binary(max_size=50), min_size=1, max_size=5))
def test_it_is_the_digest_that_format_2_stored_for_a_small_split(tmp_path_factory, contents):
    expected = hashlib.sha256(hashlib.sha256(b"".join(contents)).digest()).hexdigest()
    assert digest_files(write_files(tmp_path_factory.mktemp("files"), contents)) == expected


def test_only_edited_files_are_read_again(tmp_path, hashed_groups):
    files = write_files(tmp_path, [bytes(2**21)] * 6)
    before = digest_files(files)
    assert digest_files(files) == before and len(hashed_groups) == 3
    with (tmp_path / "3").open("r+b") as stream:
        stream.seek(2**20 + 7)
        stream.write(b"1")
    os.utime(tmp_path / "3", ns=(0, files[3].modified_ns))
    assert digest_files([read_status(file.path) for file in files]) != before and len(hashed_groups) == 4


def test_a_file_that_was_just_written_is_not_cached(tmp_path, hashed_groups, monkeypatch):
    monkeypatch.setattr(file_digests, "TIMESTAMP_RESOLUTION_NS", 10**12)
    files = write_files(tmp_path, [b"1"])
    assert digest_files(files) == digest_files(files) and len(hashed_groups) == 2


def test_a_node_without_the_users_cache_reads_the_sweeps_copy(tmp_path, hashed_groups, monkeypatch):
    expected = digest_files(files := write_files(tmp_path, [b"1", b"2"]))
    copy_cache(files, tmp_path / "copy")
    monkeypatch.setattr(file_digests, "get_user_cache_directory", lambda: tmp_path / "0")  # Not a directory.
    assert digest_files(files, tmp_path / "copy") == expected and len(hashed_groups) == 1
    assert digest_files(files) == expected and len(hashed_groups) == 2
