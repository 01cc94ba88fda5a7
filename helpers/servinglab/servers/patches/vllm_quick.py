"""vLLM's own command line, started in under half the time. Runs as a script.

Nearly all of a small model's start-up is importing vLLM, once in the API server and again in
the engine. Forking the engine saves the second import. The CPU backend overwrites the variable
that would ask for a fork, so the choice is made here. CUDA does not survive a fork, so a real
model on a GPU is never started this way.
"""

import gc
import multiprocessing
import sys

if __name__ == "__main__":
    gc.disable()  # Imports make many objects and no garbage.
    import vllm.entrypoints.cli.serve
    import vllm.v1.engine.utils
    from vllm.entrypoints.cli.main import main

    vllm.v1.engine.utils.get_mp_context = lambda: multiprocessing.get_context("fork")
    gc.freeze()
    gc.enable()
    sys.argv[0] = "vllm"
    main()
