"""An agent or a worker in its own process: `python -m tests.store.agent URL RUNS ROLE ...`.

Each run of the tool adds a line to the file RUNS.
"""

import os
import resource
import signal
import sys

from hitlguard import Decision, Denied, Guard, Pending
from hitlguard.store import ApprovalQueue, Journal, _db

url, runs, role, *arguments = sys.argv[1:]
queue, journal = ApprovalQueue(url), Journal(url)


def reach(step):
    if os.environ.get("DIE_AT") == step:
        if step == "rejected":
            queue.close()  # So that the kill comes after all that the call has begun to write.
        os.kill(os.getpid(), signal.SIGKILL)


def check_approver(request, name):
    reach("verifying")
    return True


guard = Guard(audit=[lambda event: reach(event.type), journal], approvers=check_approver)


def body(number: int, padding: str = ""):
    reach("starting")
    with open(runs, "a") as file:
        file.write(f"{number}\n")
    reach("running")
    if os.environ.get("HOLD"):
        sys.stdin.readline()
    return number


job = guard.requires_confirmation(body, name="job", confirmer=queue.deferred)
waiting_job = guard.requires_confirmation(body, name="waiting_job", confirmer=queue)


def together():
    print("ready", flush=True)
    sys.stdin.readline()


def defer(number="1", padding=""):
    try:
        job(int(number), padding)
    except Pending as pending:
        print(pending.request.id, flush=True)
        reach("deferred")
        return pending.request.id


def approve(id):
    assert queue.decide(id, Decision.approve("ann"))
    reach("decided")


def whole_life():
    approve(id := defer())
    queue.execute_if_approved(id)
    reach("finished")


def stop(id):
    assert queue.decide(id, Decision.deny(stop=True))


def wait():
    print(waiting_job(1))


def work():
    together()
    done = queue.run_approved()
    assert not [run.error for run in done if run.error]
    print(len(done))


def report():
    queue.run_approved()


def hold(id, lease):
    _db.leases.LEASE_SECONDS = float(lease)
    queue.execute_if_approved(id)


def start_up():
    together()
    defer()
    print(queue.use_once("key"))


def fork():
    """Each child works on after its parent has closed the connections that they shared."""
    whole_life()
    parent_is_done, signal_done = os.pipe()
    children = []
    for _ in range(3):
        if not (child := os.fork()):
            whole_life()
            os.read(parent_is_done, 1)
            waiting_job(2)
            sys.exit()
        children.append(child)
    whole_life()
    queue.close()
    os.write(signal_done, b"123")
    assert [os.waitpid(child, 0)[1] for child in children] == [0, 0, 0]
    whole_life()


def fill_disk():
    approve(id := defer())
    resource.setrlimit(resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
    guard.configure(audit=[lambda event: None])
    for attempt in (lambda: queue.execute_if_approved(id), lambda: job(2)):
        try:
            attempt()
        except Denied as denied:
            print(denied.outcome, denied.reason)


def trace(*id):
    from opentelemetry import trace
    from opentelemetry.sdk._logs import LoggerProvider
    from opentelemetry.sdk._logs.export import ConsoleLogRecordExporter, SimpleLogRecordProcessor
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

    from hitlguard._core.audit.telemetry import logs

    def one_line(record):
        return record.to_json(indent=None) + "\n"

    spans, events = TracerProvider(), LoggerProvider()
    spans.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(formatter=one_line)))
    exporter = ConsoleLogRecordExporter(formatter=one_line)
    events.add_log_record_processor(SimpleLogRecordProcessor(exporter))
    trace.set_tracer_provider(spans)
    logs.set_logger_provider(events)
    if id == ("all",):
        queue.run_approved()
    else:
        queue.execute_if_approved(*id) if id else defer()


globals()[role](*arguments)
