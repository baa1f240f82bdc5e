"""Enrolling and forgetting for a request, by the operations that the commands use. Both wait for the lock."""

import os
import pickle
import threading
import uuid
from collections.abc import Sequence
from dataclasses import asdict

import fsspec

from gaborflow.errors import GaborflowError
from gaborflow_flows.jobs import Job
from gaborflow_flows.runtime.own_process import prepare_process
from gaborflow_flows.service.uploads import Upload
from gaborflow_storage.companions import Companion
from gaborflow_storage.files import Stat
from gaborflow_storage.keys import digest
from gaborflow_storage.sources.entries import Entry


def enroll(job: Job, label: str, uploads: Sequence[Upload], force: bool) -> dict[str, object]:
    """The operation reads the uploads from a file system in memory, so only those that it accepts reach a disk."""
    from gaborflow_flows.operations.enroll import enroll_entries

    memory, entries = fsspec.filesystem("memory"), []
    try:
        for upload in uploads:
            file = Stat(f"memory://{uuid.uuid4().hex}", len(upload.data), "", False)
            name = f"{upload.name} ({digest(upload.data)[:6]})"  # a phone gives every photograph the same name
            memory.pipe_file(file.url, upload.data)
            entries.append(Entry(name, file, eyes=upload.eyes))
        return asdict(enroll_entries(Job(workspace=job.workspace), label, entries, force))
    finally:
        for entry in entries:
            memory.rm_file(entry.file.url)


def forget(job: Job, label: str) -> dict[str, object]:
    """The refit has a process of its own, so that it takes neither the server's GIL nor its memory."""
    reader, writer = os.pipe()
    with open(reader, "rb") as replies, Companion(_forget, job, label, writer, descriptors=[writer]) as companion:
        os.close(writer)
        try:
            outcome = pickle.load(replies)
        except EOFError:
            companion.process.wait()
            reason = companion.last_words() or "its process was killed"
            raise GaborflowError(f"forget did not finish, so ask for it again: {reason}") from None
    if isinstance(outcome, GaborflowError):
        raise outcome
    return outcome


def _forget(stop: threading.Event, job: Job, label: str, writer: int) -> None:
    from gaborflow_flows.operations import people

    prepare_process()
    with open(writer, "wb") as replies:
        try:
            erasure, result = people.forget(job, label, agree=lambda erasure: None)
        except GaborflowError as error:
            pickle.dump(error, replies)
        else:
            pickle.dump({"label": label, "forgotten": True, "erased": asdict(erasure), "model": result.model}, replies)
