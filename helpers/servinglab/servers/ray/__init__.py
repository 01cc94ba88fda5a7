"""Running Ray Serve: on a cluster of this machine, or as a guest on someone else's."""

from servinglab.servers.ray.cluster import RayCluster
from servinglab.servers.ray.replica import vllm_replica
from servinglab.servers.ray.serve_config import ignored_keys
from servinglab.servers.ray.start import start_ray

__all__ = ["RayCluster", "ignored_keys", "start_ray", "vllm_replica"]
