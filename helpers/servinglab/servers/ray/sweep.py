"""Removes one notebook's applications from a shared cluster. As a script: ADDRESS PREFIX"""

import sys


def delete_applications(prefix: str) -> None:
    from ray import serve

    for name in serve.status().applications:
        if name.startswith(f"{prefix}-"):
            # As a script it has little time, so it does not wait for one before the next.
            serve.delete(name, _blocking=__name__ != "__main__")


if __name__ == "__main__":
    import ray

    ray.init(sys.argv[1], namespace="serve", log_to_driver=False)
    delete_applications(sys.argv[2])
