"""The worker pools that score batches: local threads, or a Ray cluster."""

import contextlib
import itertools
import pickle
import secrets
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from tensmith._util import ray_cluster
from tensmith.batch.encoder import EncodedRows
from tensmith.batch.scorer import Scorer
from tensmith.batch.sources import Batch
from tensmith.ffi._core import WorkerInterrupt

# A Ray task has about a millisecond of overhead, so it contains several batches.
_BATCHES_PER_TASK = 8
_MAX_RETRIES = 8


class Workers(NamedTuple):
    submit: Callable[[Sequence[Batch]], Future[list[list[EncodedRows]]]]
    get_worker_count: Callable[[], int]
    batches_per_task: int


def _score_batches(scorer: Scorer, batches: Sequence[Batch]) -> list[list[EncodedRows]]:
    return [scorer.score_batch(batch) for batch in batches]


@contextlib.contextmanager
def start_thread_workers(scorer: Scorer, threads: int) -> Iterator[Workers]:
    """One batch per thread avoids the barriers of intra-operator parallelism."""
    pool = ThreadPoolExecutor(threads, "tensmith-batch")
    try:
        yield Workers(
            lambda batches: pool.submit(_score_batches, scorer, batches), lambda: threads, 1
        )
    except BaseException:
        # The results of running calls are discarded, so interrupt them.
        with WorkerInterrupt():
            pool.shutdown(cancel_futures=True)
        raise
    pool.shutdown()


# In a Ray worker, caches the latest job's scorer so that its model is loaded once.
_scorer_cache: dict[str, Scorer] = {}


def _score_on_ray(
    job: str, pickled: list[Any], batches: Sequence[Batch]
) -> list[list[EncodedRows]]:
    import ray

    if job not in _scorer_cache:
        _scorer_cache.clear()
        _scorer_cache[job] = pickle.loads(ray.get(pickled[0]))
    return _score_batches(_scorer_cache[job], batches)


@contextlib.contextmanager
def start_ray_workers(scorer: Scorer, address: str, local_cpus: int) -> Iterator[Workers]:
    """Tasks do no file I/O, so a retry neither loses nor duplicates records."""
    with ray_cluster.connect_to_cluster(address, local_cpus) as ray:
        job = secrets.token_hex(8)
        # Ray passes an object reference inside a list without resolving it.
        pickled = [ray.put(pickle.dumps(scorer))]
        task = ray.remote(num_cpus=1, max_retries=_MAX_RETRIES)(_score_on_ray)
        call_counter = itertools.count()
        cpus = 1

        def count_cpus() -> int:
            nonlocal cpus
            if next(call_counter) % 16 == 0:  # A cluster may autoscale.
                cpus = max(int(ray.cluster_resources().get("CPU", 0)), 1)
            return cpus

        yield Workers(
            lambda batches: task.remote(job, pickled, batches).future(),
            count_cpus,
            _BATCHES_PER_TASK,
        )
