"""Creates a conda environment with py-rattler. Runs as a script: PREFIX CACHE SPEC..."""

import asyncio
import os
import sys
from pathlib import Path

from rattler import Gateway, VirtualPackage, install, solve


async def create(prefix: Path, cache: Path, specs: list[str]) -> None:
    records = await solve(
        [os.environ.get("SERVINGLAB_CONDA_CHANNEL", "conda-forge")],
        specs,
        virtual_packages=VirtualPackage.detect(),
        gateway=Gateway(cache_dir=cache / "repodata"),
    )
    await install(records, prefix, cache_dir=cache / "packages", show_progress=False)


if __name__ == "__main__":
    asyncio.run(create(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]))
    # Its worker threads can crash an interpreter that is shutting down.
    os._exit(0)
