"""The statuses that a request passes through, and the changes that are allowed. docs/architecture.md draws them."""

from enum import Enum, auto


class Status(Enum):
    QUEUED = auto()  # waits for a slot
    ASSIGNED = auto()  # has a slot, and waits for KV cells
    FOLLOWING = auto()  # waits while another request computes a prefix that the two share
    FETCHING = auto()  # waits while its prefix is copied in from RAM or disk
    RUNNING = auto()  # holds KV cells, and takes part in steps
    PAUSED = auto()  # gave up its slot, because its client is not reading
    FINISHED = auto()
    CANCELLED = auto()  # its client left, or it failed


TRANSITIONS: dict[Status, set[Status]] = {
    Status.QUEUED: {Status.ASSIGNED, Status.CANCELLED},
    Status.ASSIGNED: {
        Status.RUNNING,
        Status.FOLLOWING,
        Status.FETCHING,
        Status.QUEUED,
        Status.PAUSED,
        Status.CANCELLED,
    },
    Status.FOLLOWING: {Status.ASSIGNED, Status.CANCELLED},
    Status.FETCHING: {Status.ASSIGNED, Status.CANCELLED},
    Status.RUNNING: {Status.ASSIGNED, Status.FINISHED, Status.CANCELLED},
    Status.PAUSED: {Status.QUEUED, Status.CANCELLED},
    Status.FINISHED: set(),
    Status.CANCELLED: set(),
}
