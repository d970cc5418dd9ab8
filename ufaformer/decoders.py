"""The threads that decode images beside the model."""

import os
from concurrent.futures import ThreadPoolExecutor

MAX_DECODERS = 4  # more would only queue for the interpreter's lock


def decoder_pool() -> ThreadPoolExecutor:
    """Left alone, torch would give each decoder a team of one thread a core, to spin beside the model's."""
    import torch
    from threadpoolctl import ThreadpoolController

    libraries = ThreadpoolController()

    def work_alone() -> None:
        torch.get_num_threads()  # a thread's first call into torch would undo the limit
        libraries.limit(limits=1, user_api="openmp")

    return ThreadPoolExecutor(min(MAX_DECODERS, os.cpu_count() or 1), "decode", work_alone)
