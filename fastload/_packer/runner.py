"""Run a pack's jobs: many threads convert files, and the calling thread writes them in order."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import islice

from fastload._packer.convert import Record, convert_image
from fastload._packer.field_values import fit_to_image
from fastload._packer.inputs.scan import read_file
from fastload._packer.jobs import JobWriter, ShardJob
from fastload._packer.workspace import Workspace

# Files go to threads in groups: submitting a task holds the GIL for longer than converting a file.
_FILES_A_TASK = 6
# How far the threads may run ahead of the writer: enough to stay busy during a commit.
_TASKS_AHEAD_A_THREAD = 8
_BYTES_AHEAD = 256 << 20

Outcome = tuple[bytes, Record | str]


def run_jobs(
    jobs: list[ShardJob],
    workspace: Workspace,
    threads: int,
    strict: bool,
    advance: Callable[[], object],
) -> None:
    """Write each job's shards and receipt, and call `advance` after each file."""
    converters = ThreadPoolExecutor(threads, "fastload-pack")
    # Storing a shard takes seconds, in which the next can be made. No third is begun meanwhile.
    finisher = ThreadPoolExecutor(1, "fastload-sync")
    finishing: deque[Future[None]] = deque()

    def later(step: Callable[[], None]) -> None:
        if finishing:
            finishing.popleft().result()
        finishing.append(finisher.submit(step))

    try:
        outcomes = _convert_in_order(jobs, converters, threads)
        for job in jobs:
            directory, values = workspace.directory(job.split.name), workspace.values_path(job)
            store = partial(workspace.store_shard, job.split.name)
            writer = JobWriter(job, directory, values, store, later)
            for position in job.positions.tolist():
                file_stamp, outcome = next(outcomes)
                if strict and isinstance(outcome, str):
                    raise strict_error(job.split.path(position), outcome)
                writer.add(position, file_stamp, outcome)
                advance()
            later(partial(_finish, job, writer, workspace))
        if finishing:
            finishing.popleft().result()
    finally:
        converters.shutdown(cancel_futures=True)
        finisher.shutdown()


def strict_error(path: str, reason: str) -> ValueError:
    """The error with which a strict pack stops."""
    return ValueError(f"Cannot read {path}: {reason}. Repair it, or pack without --strict.")


def _convert_in_order(
    jobs: list[ShardJob], pool: ThreadPoolExecutor, threads: int
) -> Iterator[Outcome]:
    ahead: deque[Future[list[Outcome]]] = deque()
    task_bytes = _BYTES_AHEAD / threads  # Assume the worst until records have been seen.
    for job in jobs:
        positions = iter(job.positions.tolist())
        while task := list(islice(positions, _FILES_A_TASK)):
            ahead.append(pool.submit(_convert, job, task))
            while len(ahead) > threads and (
                len(ahead) > threads * _TASKS_AHEAD_A_THREAD
                or len(ahead) * task_bytes > _BYTES_AHEAD
            ):
                outcomes = ahead.popleft().result()
                size = sum(
                    len(data)
                    for _, each in outcomes
                    if isinstance(each, Record)
                    for data in (each.data, *each.values)
                )
                task_bytes += (size - task_bytes) / 4
                yield from outcomes
    while ahead:
        yield from ahead.popleft().result()


def _convert(job: ShardJob, positions: list[int]) -> list[Outcome]:
    # Stamped first, so that a file changed while it is read counts as changed.
    return [(job.stamp(at), _convert_sample(job, at)) for at in positions]


def _convert_sample(job: ShardJob, position: int) -> Record | str:
    split, path = job.split, job.split.path(position)
    load = partial(split.store.load, position) if split.store else partial(read_file, path)
    outcome = convert_image(load, path, job.settings)
    if isinstance(outcome, str) or split.is_converted or not split.fields:
        return outcome
    return fit_to_image(outcome, split.fields, split.values(position), path)


def _finish(job: ShardJob, writer: JobWriter, workspace: Workspace) -> None:
    workspace.save_receipt(job, writer.finish())
