"""The file that keeps a model's secrets ready across restarts."""

import numpy as np
import pytest

from taggant.store.secret_rows import SecretRows

SECRETS = {str(n) * 64: {"key": np.full((3, 5), n, np.float32), "count": np.array(n)} for n in range(1, 5)}


@pytest.fixture
def extend(tmp_path):
    """Gives the digests that had to be read from the database, after checking what came back."""

    def extend(wanted, rows=None):
        rows, asked = rows or SecretRows(tmp_path / "model"), []

        def read(digests):
            asked.append(digests)
            return [(each, SECRETS[each]) for each in digests]

        with rows.locked():
            held, arrays = rows.extend(wanted, read)
        assert sorted(held) == sorted(wanted)
        for place, digest in enumerate(held):
            assert all(np.array_equal(arrays[name][place], SECRETS[digest][name]) for name in SECRETS[digest])
        return asked[-1]

    return extend


def test_a_restart_or_another_process_reads_only_what_is_new(extend, tmp_path):
    digests, running = list(SECRETS), SecretRows(tmp_path / "model")
    assert extend(digests[:2], running) == digests[:2]
    assert extend(digests[:3]) == digests[2:3]
    assert extend(digests, running) == digests[3:]
    assert (tmp_path / "model").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-3], lambda data: data[:-30] + b"\x7f" + data[-29:], lambda data: bytes(len(data))]
)
def test_a_damaged_file_is_made_again(damage, extend, tmp_path):
    extend(list(SECRETS))
    (tmp_path / "model").write_bytes(damage((tmp_path / "model").read_bytes()))
    assert extend(list(SECRETS)) == list(SECRETS)


def test_a_secret_that_the_database_does_not_know_is_dropped(extend):
    extend(list(SECRETS))
    assert extend(list(SECRETS)[1:]) == list(SECRETS)[1:]
