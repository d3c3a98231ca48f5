# Several processes change the same few names at random, on both sides of the mount. Any call may fail. None may hang,
# and once they stop the mount must show exactly what is there.
import random

STEPS, SEED = int(os.environ.get("STEPS", 400)), int(os.environ.get("SEED", 1))


def scramble(side, seed):
    pick, held = random.Random(seed), []

    def name():
        return side + "top/" + "/".join(pick.choices("de", k=pick.randrange(3)) + [pick.choice("abcde")])

    def hold():
        held.append(os.open(name(), os.O_CREAT | pick.choice([os.O_RDWR, os.O_WRONLY, os.O_RDWR | os.O_APPEND]), 0o644))
        if len(held) > 4:
            os.close(held.pop(0))

    def data():
        return bytes([97 + pick.randrange(26)]) * pick.choice([1, 100, 5000])

    def store():
        # Through a system call, which fails where a store would raise SIGBUS.
        with mmap.mmap(pick.choice(held), 1) as page, open("/dev/zero", "rb", 0) as zeros:
            zeros.readinto(page)

    steps = [
        hold,
        lambda: write(name(), data(), "wb"),
        lambda: read(name()),
        lambda: os.listdir(os.path.dirname(name())),
        lambda: os.mkdir(name()),
        lambda: os.rmdir(name()),
        lambda: os.unlink(name()),
        lambda: os.rename(name(), name()),
        lambda: os.truncate(name(), pick.randrange(9000)),
        lambda: os.chmod(name(), pick.choice([0o755, 0o700])),
        lambda: os.pwrite(pick.choice(held), data(), pick.randrange(9000)),
        lambda: os.pread(pick.choice(held), 9000, 0),
        lambda: fcntl.lockf(pick.choice(held), fcntl.LOCK_EX | fcntl.LOCK_NB),
    ]
    # A store from outside raises no event.
    steps += [store] if side == "" else []
    for _ in range(STEPS):
        try:
            pick.choice(steps)()
        except (OSError, IndexError, ValueError):
            pass


def view(side):
    def describe(path):
        s = os.lstat(path)
        return s.st_ino, s.st_mode, s.st_nlink, s.st_size, s.st_mtime_ns, stat.S_ISREG(s.st_mode) and read(path)

    try:
        return {(d[len(side) :], n): describe(f"{d}/{n}") for d, a, b in os.walk(side + "top") for n in a + b}
    except OSError as error:
        return error


os.makedirs("top/d/e")
for turn in range(5):
    sides = ["", "", "", REAL]
    for child in [spawn(lambda: scramble(side, f"{SEED} {turn} {n}")) for n, side in enumerate(sides)]:
        join(child)
    soon(lambda: view("") == view(REAL))
