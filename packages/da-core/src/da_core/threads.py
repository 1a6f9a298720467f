"""Who gets the cores: BLAS, or several jobs that each have one."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def single_threaded_blas() -> Iterator[int]:
    """Gives the number of threads that it frees.

    NumPy and SciPy each bring a pool. When small calls take turns, each pool spins on the cores that the other needs.
    """
    from threadpoolctl import ThreadpoolController

    blas = ThreadpoolController().select(user_api="blas")
    threads = max((library["num_threads"] for library in blas.info()), default=1)
    with blas.limit(limits=1):
        yield threads
