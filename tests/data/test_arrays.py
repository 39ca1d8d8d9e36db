import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench.data.fashion_mnist import ARCHIVE
from bench.data.loading import load_data
from bench.data.sampling import evaluation_sample, training_sample
from bench.data.source import DataSettings
from bench.errors import UsageError


def test_the_shipped_data_is_small_balanced_and_padded():
    data = load_data(DataSettings())
    assert ARCHIVE.stat().st_size <= 5_000_000
    assert (
        np.bincount(data.train.labels).tolist() == [900] * 10 and np.bincount(data.test.labels).tolist() == [200] * 10
    )
    images = data.test.read(np.arange(2000))
    assert images.shape == (2000, 1, 32, 32) and images.sum() == images[..., 2:30, 2:30].sum() > 0


@given(st.lists(st.integers(0, 5), min_size=20, max_size=80), st.integers(0, 99), st.integers(1, 20))
def test_a_sample_has_the_classes_in_their_shares_and_extends_every_smaller_one(labels, seed, count):
    labels = np.array(labels)
    everything, sample = evaluation_sample(labels, len(labels), seed), evaluation_sample(labels, count, seed)
    assert sorted(everything) == list(range(len(labels))) and (everything[:count] == sample).all()
    taken, available = np.bincount(labels[sample], minlength=6), np.bincount(labels, minlength=6)
    # Each class is within one image of its share of some stretch, and the stretch within one of each class.
    assert (abs(taken - count * available / len(labels)) < 1 + 6 * available / len(labels)).all()
    assert len(set(available)) > 1 or np.ptp(taken) <= 1


def test_a_small_class_is_held_out_in_proportion_and_a_sample_estimates_the_whole():
    labels = np.repeat([0, 1, 2], [300, 300, 20])
    trained, held_out = training_sample(labels, None)
    assert np.bincount(labels[held_out]).tolist() == [30, 30, 2]
    assert np.bincount(labels[trained]).tolist() == [270, 270, 18]
    labels = np.repeat([0, 1, 2], [475, 475, 50])
    assert {(labels[evaluation_sample(labels, 60, seed)] < 2).sum() for seed in range(20)} <= {56, 57, 58}


def test_held_out_images_are_fixed_and_never_trained_on():
    labels = load_data(DataSettings()).train.labels
    (few, held_out), (everything, same) = training_sample(labels, 100), training_sample(labels, None)
    assert (held_out == same).all() and not set(held_out) & set(everything) and len(held_out) + len(everything) == 9000
    assert np.bincount(labels[few]).tolist() == [10] * 10


def test_fashion_mnist_is_read_from_torchvisions_files(tmp_path):
    raw = tmp_path / "FashionMNIST" / "raw"
    raw.mkdir(parents=True)
    images = np.random.default_rng(0).integers(0, 256, (20, 28, 28), dtype=np.uint8)
    for prefix in ("train", "t10k"):
        (raw / f"{prefix}-images-idx3-ubyte").write_bytes(struct.pack(">4i", 2051, 20, 28, 28) + images.tobytes())
        (raw / f"{prefix}-labels-idx1-ubyte").write_bytes(struct.pack(">2i", 2049, 20) + bytes(range(10)) * 2)
    data = load_data(DataSettings("fashion-mnist-full", root=str(tmp_path)))
    assert (data.test.read(np.arange(20))[:, 0, 2:30, 2:30] == images).all() and data.train.labels[13] == 3


def test_cifar_is_read_from_torchvisions_files(tmp_path, monkeypatch):
    import pickle

    monkeypatch.setattr("torchvision.datasets.cifar.check_integrity", lambda *_: True)
    home = tmp_path / "cifar-100-python"
    home.mkdir()
    images = np.random.default_rng(0).integers(0, 256, (4, 3, 32, 32), dtype=np.uint8)
    for name in ("train", "test"):
        (home / name).write_bytes(pickle.dumps({"data": images.reshape(4, -1), "fine_labels": [3, 99, 0, 1]}))
    (home / "meta").write_bytes(pickle.dumps({"fine_label_names": [f"class {number}" for number in range(100)]}))
    data = load_data(DataSettings("cifar100", root=str(tmp_path)))
    assert (
        (data.test.read(np.arange(4)) == images).all()
        and data.test.labels.tolist() == [3, 99, 0, 1]
        and len(data.classes) == 100
    )


def test_a_download_that_fails_is_explained(tmp_path, monkeypatch):
    monkeypatch.setattr("torchvision.datasets.CIFAR10.url", (tmp_path / "absent.tar.gz").as_uri())
    with pytest.raises(UsageError, match=r"cannot be downloaded.*dataset\.root"):
        load_data(DataSettings("cifar10", root=str(tmp_path)))
