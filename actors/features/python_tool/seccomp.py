"""The system calls that a program may not make, as a filter for the kernel.

Namespaces hide the machine. The filter closes what they leave: ways to get memory that no limit
counts, sockets that cross a network namespace, the user's keys, and the modes of shared devices.
"""

import errno
import struct

# For each processor: the kernel's id for it, and its column in the tables below.
PROCESSORS = {"x86_64": (0xC000003E, 0), "aarch64": (0xC00000B7, 1)}

_CLONE = (56, 220)
_REFUSED = {
    "add_key": (248, 217),
    "bpf": (321, 280),
    "fanotify_init": (300, 262),
    "fork": (57, None),
    "inotify_init": (253, None),
    "inotify_init1": (294, 26),
    "keyctl": (250, 219),
    "memfd_create": (319, 279),
    "mq_open": (240, 180),
    "msgget": (68, 186),
    "perf_event_open": (298, 241),
    "process_vm_readv": (310, 270),
    "process_vm_writev": (311, 271),
    "ptrace": (101, 117),
    "request_key": (249, 218),
    "semget": (64, 190),
    "shmget": (29, 194),
    "socket": (41, 198),
    "syslog": (103, 116),
    "unshare": (272, 97),
    "userfaultfd": (323, 282),
    "vfork": (58, None),
}
# These do nothing and report success, since copying a file makes them.
_IGNORED = {
    "chmod": (90, None),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "fsetxattr": (190, 7),
    "lsetxattr": (189, 6),
    "setxattr": (188, 5),
}
_FIRST_RECENT = 424
"""Calls from here on, such as `clone3` and `io_uring_setup`, seem absent. Libraries do without."""

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_HAS_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_NUMBER, _PROCESSOR, _FIRST_ARGUMENT = 0, 4, 16
_ALLOW, _FAIL = 0x7FFF0000, 0x00050000
_CLONE_THREAD = 0x10000


def program_for(processor: str) -> bytes:
    """Classic BPF. A step is a code, how many steps to skip if true and if false, and a value."""
    kernel_id, column = PROCESSORS[processor]
    steps = [
        (_LOAD, 0, 0, _PROCESSOR),
        (_IF_EQUAL, 1, 0, kernel_id),
        (_RETURN, 0, 0, _FAIL | errno.ENOSYS),
        (_LOAD, 0, 0, _NUMBER),
        (_IF_AT_LEAST, 0, 1, _FIRST_RECENT),
        (_RETURN, 0, 0, _FAIL | errno.ENOSYS),
    ]
    for calls, error in ((_REFUSED, errno.EPERM), (_IGNORED, 0)):
        for numbers in calls.values():
            if (number := numbers[column]) is not None:
                steps += [(_IF_EQUAL, 0, 1, number), (_RETURN, 0, 0, _FAIL | error)]
    # With threads but no second process, the limit on one process's memory covers all of it.
    steps += [
        (_IF_EQUAL, 0, 3, _CLONE[column]),
        (_LOAD, 0, 0, _FIRST_ARGUMENT),
        (_IF_HAS_BIT, 1, 0, _CLONE_THREAD),
        (_RETURN, 0, 0, _FAIL | errno.EPERM),
        (_RETURN, 0, 0, _ALLOW),
    ]
    return b"".join(struct.pack("=HBBI", *step) for step in steps)
