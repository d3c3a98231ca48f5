# Comes before each script of this suite. A script runs in the mount; REAL + name is the same file outside it.
import ctypes, errno, fcntl, mmap, os, signal, socket, sqlite3, stat, struct, subprocess, sys, time

REAL = os.environ["REAL"] + "/"
libc = ctypes.CDLL(None, use_errno=True)


def read(path):
    with open(path) as file:
        return file.read()


def write(path, text, mode="w"):
    with open(path, mode) as file:
        file.write(text)


def fails(code, call, *args):
    try:
        call(*args)
    except OSError as error:
        assert error.errno == code, error
    else:
        raise AssertionError(f"{call} succeeded")


def c(name, *args):
    if getattr(libc, name)(*args) == -1:
        raise OSError(ctypes.get_errno(), name)


def soon(holds):
    """A stale cache would last for a day, so a generous limit proves as much as a tight one."""
    deadline = time.monotonic() + 20
    while not holds():
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.002)


def spawn(work):
    """Calls `work` in a child process, and returns its id."""
    child = os.fork()
    if child == 0:
        try:
            work()
            os._exit(0)
        except BaseException:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
    return child


def join(child):
    assert os.waitpid(child, 0)[1] == 0, "the child failed"


def elsewhere(work):
    join(spawn(work))
