"""Drives a node through the package that openapi-python-client makes of its description.

An optional value that the package cannot parse stays a string, so enums are compared with `is`.
"""

import os
import time
from datetime import timedelta

from cronce_client import AuthenticatedClient
from cronce_client.api.api import (
    cancel,
    enqueue,
    list_,
    pause,
    resume,
    retry,
    show,
    status,
)
from cronce_client.models import (
    Enqueued,
    JobRequest,
    Outcome,
    Paused,
    Phase,
    ProblemKind,
    Reason,
    State,
    Subject,
)

client = AuthenticatedClient(os.environ["CRONCE_URL"], os.environ["CRONCE_TOKEN"])


def call(operation, *args, expect=200, **kwargs):
    response = operation.sync_detailed(*args, client=client, **kwargs)
    assert response.status_code == expect, response
    return response.parsed


def wait_for(check, operation, *args):
    deadline = time.monotonic() + 20
    while not check(answer := call(operation, *args)):
        assert time.monotonic() < deadline, answer
        time.sleep(0.05)
    return answer


def failed_ids(**query):
    return [job.id for job in call(list_, state=State.FAILED, **query)]


request = JobRequest(type_="ok", payload={"order": 1}, delay="1h", priority=5)
later = call(enqueue, body=request, idempotency_key="order-1", expect=201)
assert later.created is True
assert call(enqueue, body=request, idempotency_key="order-1") == Enqueued(id=later.id, created=False)
job = call(show, later.id)
assert (job.state, job.payload, job.priority) == (State.PENDING, {"order": 1}, 5), job
assert job.run_at - job.created_at == timedelta(hours=1), job

batch = [JobRequest(type_="bad", delay=0), JobRequest(type_="bad")]
older, newer = (answer.id for answer in call(enqueue, body=batch, expect=201))
wait_for(lambda job: job.state is State.FAILED, show, older)
(attempt,) = wait_for(lambda job: job.state is State.FAILED, show, newer).history
assert attempt.outcome is Outcome.FAILED and attempt.exit_code == 1, attempt
assert failed_ids() == [newer, older]
assert failed_ids(limit=1) == [newer]
assert failed_ids(before=newer) == [older]

assert call(retry, newer).id == newer
wait_for(lambda job: job.state is State.FAILED and len(job.history) == 2, show, newer)
assert call(cancel, later.id).state is State.CANCELLED
error = call(cancel, older, expect=409)
assert (error.status, error.title) == (409, "Conflict") and "failed" in error.detail, error

assert call(pause, "ok") == Paused(type_="ok", paused=True, changed=True)
assert call(resume, "ok") == Paused(type_="ok", paused=False, changed=True)

holder = call(enqueue, body=JobRequest(type_="hold"), expect=201)
wait_for(lambda job: job.state is State.RUNNING, show, holder.id)
loser = call(enqueue, body=JobRequest(type_="hold"), expect=201)
job = wait_for(lambda job: job.state is State.SKIPPED, show, loser.id)
assert job.reason is Reason.LOCKED, job

cluster = wait_for(lambda cluster: cluster.disagreements, status)
assert {ProblemKind.FAILING, ProblemKind.DISAGREEMENT} <= {it.kind for it in cluster.problems}, cluster
assert [it.about for it in cluster.disagreements] == [Subject.SCHEDULE], cluster
assert [it.phase for it in cluster.nodes] == [Phase.ACTIVE] * 2, cluster
assert [it.key for it in cluster.locks] == ["the-lock"], cluster
(schedule,) = cluster.schedules
assert schedule.next_tick > cluster.now, cluster
