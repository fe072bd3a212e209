"""Starts a Ray cluster of one node."""
import os
import tempfile

os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_DISABLE_IMPORT_WARNING="1")
import ray


def start():
    ray.init(num_cpus=1, include_dashboard=False, object_store_memory=80 << 20, _temp_dir=tempfile.mkdtemp(dir="/tmp"))
    ray.get(ray.remote(lambda: None).remote())
    return ray
