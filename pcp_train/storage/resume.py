"""The protocol of every resumable job: lock the output directory, resume matching work, publish results."""

import hashlib
import json
import logging
import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import pandas as pd

from pcp_priors import InputError, PriorTable
from pcp_priors.io.files import compute_sha256, write_bytes, write_text
from pcp_priors.text import format_indented_list, format_names
from pcp_train.cluster import get_cluster_info
from pcp_train.data.dataset import SplitDataset
from pcp_train.data.splits import get_group_ids
from pcp_train.hierarchy import get_parent_indices
from pcp_train.settings import Settings
from pcp_train.storage.config import find_config
from pcp_train.storage.migration import FORMAT_VERSION, has_outdated_job
from pcp_train.storage.transaction import lock_directory, replace_files
lazy from pcp_train.training.distributed import DistributedContext

log = logging.getLogger(__name__)

JOB_FILE = "job.json"  # in the work directory: the fingerprint of its content
CHECKSUM_FILE = ".pcp-train.checksums.json"  # of the files that an incremental job published
FINGERPRINT_COLUMNS = ("digest", "label", "split", "scored")

type Fingerprint = dict[str, Any]


@dataclass(frozen=True)
class OutputSpec:
    """What a workflow writes in its output directory."""

    file_names: tuple[str, ...]  # every file that it may write; the first marks a complete set
    work_directory_name: str
    is_incremental: bool  # it keeps its work directory, and may replace its own unedited results


@dataclass(frozen=True)
class Job:
    """A locked output directory. Get one from `open_job`. Only the process of rank 0 accesses it."""

    directory: Path
    spec: OutputSpec
    settings: Settings
    force: bool

    @property
    def is_writer(self) -> bool:
        return get_cluster_info().rank == 0

    @property
    def work_directory(self) -> Path:
        """The directory for checkpoints and cached fits. Call `resume` before using it."""
        return self.directory / self.spec.work_directory_name

    def resume(self, fingerprint: Fingerprint) -> None:
        """Keep the work directory if it has this `fingerprint`. Otherwise raise, or clear it if forced."""
        _call_on_writer(self.settings, lambda: _resume_work(self, fingerprint))

    def read_cached[Value](self, name: str, decode: Callable[[bytes], Value]) -> Value | None:
        """Return the work directory's file `name` through `decode`, or None if it is absent or damaged."""

        def read_file() -> Value | None:
            path = self.work_directory / name
            try:
                return decode(path.read_bytes())
            except FileNotFoundError:
                return None
            except ValueError, EOFError, BadZipFile:
                log.warning(f"{path} is damaged, so it is computed again.")
                return None

        return _call_on_writer(self.settings, read_file)

    def write_cached(self, name: str, content: bytes) -> None:
        """Store `content` as the work directory's file `name`."""
        if self.is_writer:
            write_bytes(self.work_directory / name, content)

    @contextmanager
    def publish(self) -> Iterator[Path]:
        """Yield a staging directory, whose files then replace the previous results. For the writer only."""
        with replace_files(self.directory, self.spec.file_names) as staging:
            yield staging
            _check_overwrite(self)  # the user may have added a file while the job ran
            if self.spec.is_incremental:
                checksums = {path.name: _compute_file_checksum(path) for path in staging.iterdir()}
                write_text(staging / CHECKSUM_FILE, json.dumps(checksums))
        if not self.spec.is_incremental:
            shutil.rmtree(self.work_directory, ignore_errors=True)


@contextmanager
def open_job(directory: Path, spec: OutputSpec, settings: Settings, force: bool) -> Iterator[Job]:
    """Lock and check an output directory for the duration of a job. Every process of the job calls this.

    Args:
        directory: The output directory. It is created if necessary.
        spec: What the job writes.
        settings: The job's settings, which name the device that its processes communicate on.
        force: Allows the job to replace results, and to delete work that has another fingerprint.

    Yields:
        The job.

    Raises:
        InputError: Another job holds the lock, or `directory` has files that this job must not replace.
    """
    job = Job(directory, spec, settings, force)
    with ExitStack() as stack:

        def acquire_directory() -> None:
            _check_writable(directory)
            stack.enter_context(lock_directory(directory))
            _check_output_directory(job)
            stack.callback(_remove_unused_work_directory, job.work_directory)

        _call_on_writer(settings, acquire_directory)
        yield job


def _check_output_directory(job: Job) -> None:
    """Raise `InputError` unless the directory of `job` is absent, empty, or has the same kind of output."""
    directory = job.directory
    if job.spec.is_incremental:
        markers = directory / CHECKSUM_FILE, job.work_directory / JOB_FILE
        is_job_directory = any(map(Path.exists, markers)) or has_outdated_job(job.work_directory)
    else:
        is_job_directory = job.work_directory.is_dir() or find_config(directory) is not None
    names = sorted(path.name for path in directory.glob("[!.]*"))
    if names and not is_job_directory:
        raise InputError(
            f"{directory} holds other files ({format_names(names, 5)}). "
            "Set out (--out) to a new or empty directory."
        )
    if has_outdated_job(job.work_directory) and not job.force:
        raise InputError(
            f"Cannot resume from {job.work_directory}: release 0.1.0 wrote it, and images are preprocessed "
            "differently now.\nFinish it with that release, choose another out (--out), or pass force=True "
            "(--force) to delete it and start again."
        )
    _check_overwrite(job)


def compute_table_fingerprint(table: PriorTable) -> str:
    """Return a hash of the priors, concept kinds and class parents of `table`, independent of its order.

    Runs of every format store this value, so it must not change.
    """
    table = table.sort()
    content = [
        table.to_dict(),
        [concept.kind for concept in table.concepts],
        get_parent_indices(table, table.classes).tolist(),
    ]
    return compute_sha256(json.dumps(content).encode())


def compute_job_fingerprint(
    settings: Settings, datasets: Sequence[SplitDataset], extra_inputs: Mapping[str, str] = frozendict()
) -> Fingerprint:
    """Describe everything that determines a job's results.

    Args:
        settings: The job's settings. The device is left out, so that work can move to a GPU.
        datasets: The data, once for each fold.
        extra_inputs: Further text that the results depend on, by the name that an error message gives it.

    Returns:
        A JSON object for `Job.resume`.
    """
    inputs = dict.fromkeys(["images, labels or splits", "patients", "annotations", "table"], "")
    for dataset in datasets:
        order = dataset.content_order
        rows = dataset.manifest.rows
        inputs["images, labels or splits"] += rows.iloc[order].filter(FINGERPRINT_COLUMNS).to_csv(index=False)
        inputs["patients"] += str(pd.factorize(get_group_ids(rows).to_numpy()[order])[0].tolist())
        for annotations in dataset.get_concept_labels(order), dataset.examples[order]:
            inputs["annotations"] += compute_sha256(annotations.tobytes())
        inputs["table"] += compute_table_fingerprint(dataset.table)
    backbone_files = sorted(Path(settings.backbone.removeprefix("local-dir:")).glob("*.safetensors"))
    inputs["backbone weights"] = "".join(map(_compute_file_checksum, backbone_files))
    return {
        "format_version": FORMAT_VERSION,
        "settings": {name: value for name, value in settings.used_values.items() if name != "device"},
        "inputs": {name: compute_sha256(text.encode()) for name, text in {**inputs, **extra_inputs}.items()},
    }


def _call_on_writer[Value](settings: Settings, function: Callable[[], Value]) -> Value:
    if get_cluster_info().world_size == 1:
        return function()  # without importing torch
    return DistributedContext(settings).call_on_first(function)


def _check_writable(directory: Path) -> None:
    existing = next(path for path in (directory, *directory.absolute().parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise InputError(f"{existing} is not a writable directory. Choose another out (--out).")


def _check_overwrite(job: Job) -> None:
    if job.force:
        return
    remedy = "choose another out (--out), or pass force=True (--force)"
    if find_config(job.directory) is not None:
        raise InputError(f"{job.directory} already holds a run. To keep it, {remedy} to replace it.")
    checksums = _read_json_object(job.directory / CHECKSUM_FILE)
    conflicts = [
        name
        for name in job.spec.file_names
        if (path := job.directory / name).is_file() and checksums.get(name) != _compute_file_checksum(path)
    ]
    if conflicts:
        raise InputError(
            f"This job would replace or delete {format_names(conflicts)} in {job.directory}, which it did "
            f"not write in that form. Move each elsewhere, {remedy}."
        )


def _resume_work(job: Job, fingerprint: Fingerprint) -> None:
    work_directory = job.work_directory
    stored = _read_json_object(work_directory / JOB_FILE)
    if stored == fingerprint:
        return
    if not job.force and any(path.name != JOB_FILE for path in work_directory.glob("[!.]*")):
        raise InputError(
            f"Cannot resume from {work_directory}:\n"
            f"{format_indented_list(_describe_differences(stored, fingerprint))}\n"
            "Repeat the original command, choose another out (--out), or pass force=True (--force) to delete "
            "that work."
        )
    for path in set(work_directory.glob("*")) - {work_directory / JOB_FILE}:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()
    write_text(work_directory / JOB_FILE, json.dumps(fingerprint, indent=2))


def _describe_differences(stored: Fingerprint, current: Fingerprint) -> list[str]:
    if stored.keys() != current.keys() or stored["format_version"] != current["format_version"]:
        return [f"its {JOB_FILE} is missing, damaged or from another release"]
    return [
        *(
            f"it has {name}={stored['settings'][name]}, got {name}={value}"
            for name, value in current["settings"].items()
            if stored["settings"].get(name, value) != value
        ),
        *(
            f"the {name} changed"
            for name, checksum in current["inputs"].items()
            if stored["inputs"].get(name) != checksum
        ),
    ]


def _remove_unused_work_directory(work_directory: Path) -> None:
    if [path.name for path in work_directory.glob("*")] == [JOB_FILE]:
        shutil.rmtree(work_directory)


def _read_json_object(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except FileNotFoundError, ValueError:
        return {}
    return content if isinstance(content, dict) else {}


def _compute_file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
