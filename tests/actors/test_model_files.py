"""A driver that has joined a real cluster on its head node, and actors with disks of their own."""

import os
import subprocess
from pathlib import Path

import psutil
import pytest
import ray
from ray.cluster_utils import Cluster

from actors.model_files import ensure_local_files, serving_model_files
from sampling.checkpoints.saved import SavedModel

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        [name for name, own in psutil.net_if_stats().items() if own.isup] != ["lo"],
        reason="a Ray cluster contacts outside addresses, so it runs only under tests/tools/loopback",
    ),
]


@pytest.fixture(scope="module")
def reader():
    class Reader:
        def hide(self, folder):
            import ctypes

            assert ctypes.CDLL(None).unshare(0x20000) == 0  # CLONE_NEWNS
            subprocess.run(["mount", "--make-rprivate", "/"], check=True)
            subprocess.run(["mount", "-t", "tmpfs", "tmpfs", folder], check=True)

        def write(self, file, data):
            file.write_bytes(data)

        def locate(self, saved):
            return Path(ensure_local_files(saved))

    head = {"num_cpus": 1, "object_store_memory": 200 << 20, "include_dashboard": False}
    cluster = Cluster(initialize_head=True, head_node_args=head)
    try:
        ray.init(cluster.address, log_to_driver=False)
        yield ray.remote(Reader).remote()
    finally:
        ray.shutdown()
        cluster.shutdown()


def saved(folder, **files):
    folder.mkdir()
    for name, data in {**files, "optimizer": b"of no use"}.items():
        (folder / name).write_bytes(data)
    return SavedModel(folder.name, 1, str(folder), files=tuple(files))


def test_a_node_gets_what_it_lacks_or_has_otherwise_until_the_job_ends(reader, tmp_path):
    weights = os.urandom(100 << 20)  # more chunks than travel at once
    shared, absent = saved(tmp_path / "shared", weights=b"1"), saved(tmp_path / "absent", weights=weights)
    stale = saved(tmp_path / "stale", weights=b"new")
    for model in (absent, stale):
        ray.get(reader.hide.remote(model.location))
    ray.get(reader.write.remote(Path(stale.location, "weights"), b"old"))

    with serving_model_files():
        assert ray.get(reader.locate.remote(shared)) == Path(shared.location)
        [name] = ray.util.list_named_actors()
        ray.kill(ray.get_actor(name), no_restart=False)
        copies = ray.get([reader.locate.remote(model) for model in (absent, stale)])
        assert [[file.read_bytes() for file in own.iterdir()] for own in copies] == [[weights], [b"new"]]
    assert not any(own.exists() for own in copies)
