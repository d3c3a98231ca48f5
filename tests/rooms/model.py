"""Random operations from several threads, against restores, checkpoints, amendments and gc.

Each thread works in one directory of the workspace, of three sorts:

- `own-N` has one thread, which alone restores it. So a model says what it holds after each step, and each checkpoint must
  bring back a state that it had while that checkpoint was taken.
- `wild` has two threads with the same operations and no model, and the operator restores it under their hands.
- `log` is restored so too. Its files are only appended to and moved, so each line that was written must be found in the
  end, or at the undo point of the restore that took it away.

Between rounds all is quiet, and a checkpoint taken then must bring back the whole workspace. The seed fixes each thread's
choices, but not how the threads interleave.
"""

import concurrent.futures
import itertools
import json
import random
import socket

ROUNDS, STEPS = 2, 100
OWN = ['own-1', 'own-2']
NAMES = ['a', 'b', 'c']
LOGS = ['log/a/1', 'log/a/2', 'log/b/3']
# What losing a race can give. EIO and EPERM are never right.
RACES = {errno.ENOENT, errno.ESTALE, errno.EEXIST, errno.ENOTEMPTY, errno.EISDIR, errno.ENOTDIR, errno.EINVAL}


class Operator:
    def __init__(self):
        mounts = [line.split() for line in open('/proc/self/mounts')]
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(next(fields[0] for fields in mounts if fields[2] == 'fuse.safe-workflow' and fields[1] == os.getcwd()))
        self.stream = connection.makefile('rw')

    def send(self, op, **arguments):
        print(json.dumps({'op': op, **arguments}), file=self.stream, flush=True)
        reply = next(reply for reply in map(json.loads, self.stream) if 'event' not in reply)
        assert 'error' not in reply, (op, arguments, reply)
        return reply

    def checkpoint(self):
        return self.send('checkpoint')['checkpoint']['id']

    def restore(self, checkpoint, *paths):
        """Returns the undo point."""
        return self.send('restore', checkpointId=checkpoint, **({'paths': paths} if paths else {}))['undoCheckpointId']


def read(top):
    """What is below `top`: None for a directory, and for a file its content, shared between hard links."""
    tree, files = {}, {}
    for directory, subdirectories, names in os.walk(top):
        tree.update((os.path.relpath(f'{directory}/{name}', top), None) for name in subdirectories)
        for name in names:
            with open(f'{directory}/{name}', 'rb') as file:
                content = files.setdefault(os.fstat(file.fileno()).st_ino, bytearray(file.read()))
            tree[os.path.relpath(file.name, top)] = content
    return tree


def frozen(tree):
    """A value to compare: for each file its content's length and hash, and the first of its names."""
    first = {}
    describe = lambda path, content: (len(content), hash(bytes(content)), first.setdefault(id(content), path))
    return {path: None if content is None else describe(path, content) for path, content in sorted(tree.items())}


class Worker:
    def __init__(self, top, seed):
        self.top, self.random = top, random.Random(seed)
        self.tree, self.handles = read(top), []
        self.states = [frozen(self.tree)]

    def step(self):
        """One call that changes the directory, and the same change to the model."""
        rng, tree, at = self.random, self.tree, lambda path: f'{self.top}/{path}'
        files = sorted(path for path in tree if tree[path] is not None)
        directories = sorted(path for path in tree if tree[path] is None)
        below = lambda top: [path for path in tree if f'{path}/'.startswith(f'{top}/')]
        new = rng.choice([''] + [f'{path}/' for path in directories]) + rng.choice(NAMES)
        kind = rng.choice(['create', 'create', 'mkdir', 'open', 'write', 'write', 'write', 'cut', 'link', 'move', 'move', 'remove'])
        if kind == 'create' and new not in tree:
            self.keep(os.open(at(new), os.O_RDWR | os.O_CREAT | os.O_EXCL), tree.setdefault(new, bytearray()))
        elif kind == 'mkdir' and new not in tree:
            os.mkdir(at(new))
            tree[new] = None
        elif kind == 'open' and files:
            path = rng.choice(files)
            self.keep(os.open(at(path), os.O_RDWR), tree[path])
        elif kind == 'write' and self.handles:
            handle, content = rng.choice(self.handles)
            # Within one page, so that the kernel sends it as one request.
            offset, data = rng.randrange(len(content) // 4096 + 1) * 4096, rng.randbytes(rng.randrange(1, 4096))
            os.pwrite(handle, data, offset)
            content[offset:offset + len(data)] = data
        elif kind == 'cut' and self.handles:
            # The largest is copied ahead, with no lock held.
            (handle, content), length = rng.choice(self.handles), rng.choice([0, 100, 9000, 1_500_000])
            os.ftruncate(handle, length)
            content[:] = content[:length].ljust(length, b'\0')
        elif kind == 'link' and files and new not in tree:
            path = rng.choice(files)
            os.link(at(path), at(new))
            tree[new] = tree[path]
        elif kind == 'move' and tree:
            path = rng.choice(files + directories)
            replaces = path in files and new in files and tree[path] is not tree[new]
            if replaces or (new not in tree and not new.startswith(f'{path}/')):
                os.rename(at(path), at(new))
                tree.update({new + old[len(path):]: tree.pop(old) for old in below(path)})
        elif kind == 'remove' and tree:
            path = rng.choice([path for path in files + directories if len(below(path)) == 1])
            (os.rmdir if tree[path] is None else os.unlink)(at(path))
            del tree[path]

    def keep(self, handle, content):
        self.handles.append((handle, content))
        if len(self.handles) > 4:
            os.close(self.handles.pop(0)[0])

    def close(self):
        while self.handles:
            os.close(self.handles.pop()[0])

    def run_alone(self):
        operator, saved = Operator(), []
        for _ in range(STEPS):
            chance = self.random.random()
            if chance < 0.03:
                saved.append((operator.checkpoint(), self.states[-1]))
            elif chance < 0.06 and saved:
                checkpoint, state = self.random.choice(saved)
                self.close()
                operator.restore(checkpoint, self.top)
                self.tree = read(self.top)
                assert frozen(self.tree) == state, (self.top, checkpoint, frozen(self.tree), state)
            else:
                self.step()
            self.states.append(frozen(self.tree))
        assert frozen(read(self.top)) == frozen(read(REAL + self.top)) == self.states[-1], self.top

    def run_wild(self):
        for _ in range(STEPS):
            try:
                self.tree = read(self.top)
                self.step()
            except OSError as error:
                if error.errno not in RACES:
                    raise


def append_to_logs(rng, handles, lines):
    for _ in range(STEPS * 3):
        if rng.random() < 0.9:
            line = b'%d\n' % len(lines)
            os.write(rng.choice(handles), line)
            lines.append(line)
            continue
        try:
            old, new = rng.sample(NAMES, 2)
            if not os.path.exists(REAL + f'log/{new}'):
                os.rename(f'log/{old}', f'log/{new}')
        except OSError as error:
            if error.errno not in RACES:
                raise


def run(seed):
    rng, operator = random.Random(seed), Operator()
    own = [Worker(top, f'{seed} {top}') for top in OWN]
    wild = [Worker('wild', f'{seed} wild {index}') for index in range(2)]
    log_random, log_handles = random.Random(f'{seed} log'), [os.open(path, os.O_WRONLY | os.O_APPEND) for path in LOGS]
    whole = lambda: {top: frozen(read(REAL + top)) for top in OWN + ['wild', 'log']}
    quiet, busy, undo_points, lines = [(operator.checkpoint(), whole())], [], [], []
    amendments = itertools.count()

    for _ in range(ROUNDS):
        with concurrent.futures.ThreadPoolExecutor(8) as pool:
            threads = [pool.submit(worker.run_alone) for worker in own] + [pool.submit(worker.run_wild) for worker in wild]
            threads.append(pool.submit(append_to_logs, log_random, log_handles, lines))
            while not all(thread.done() for thread in threads):
                kind = rng.choice(['checkpoint', 'checkpoint', 'restore', 'restore', 'restore', 'amend', 'gc', 'diff', 'status'])
                if kind == 'checkpoint':
                    firsts, checkpoint = [len(worker.states) - 1 for worker in own], operator.checkpoint()
                    # The step that is under way may be in it too.
                    busy.append((checkpoint, [slice(first, len(worker.states) + 1) for first, worker in zip(firsts, own)]))
                elif kind == 'restore':
                    undo_points.append(operator.restore(rng.choice(quiet + busy)[0], 'wild', 'log'))
                elif kind == 'amend':
                    operator.send('amend', rules={'forbiddenPaths': [f'unused-{next(amendments)}']})
                else:
                    operator.send(kind)
            for thread in threads:
                thread.result()
        quiet.append((operator.checkpoint(), whole()))
        assert {top: frozen(read(top)) for top in quiet[-1][1]} == quiet[-1][1], 'the mount shows something stale'
        assert operator.send('fsck')['problems'] == []

    assert busy and undo_points, 'nothing happened at the same time'
    lost = set(lines)
    for checkpoint in [quiet[-1][0]] + undo_points[::-1]:
        operator.restore(checkpoint, 'log')
        lost -= {line for content in read(REAL + 'log').values() for line in bytes(content or b'').splitlines(True)}
    assert not lost, sorted(lost)
    for checkpoint, windows in rng.sample(busy, min(len(busy), 10)):
        operator.restore(checkpoint)
        for worker, window in zip(own, windows):
            assert frozen(read(REAL + worker.top)) in worker.states[window], (checkpoint, worker.top)
    for checkpoint, state in rng.sample(quiet, len(quiet)):
        operator.restore(checkpoint)
        assert whole() == state, (checkpoint, whole(), state)


if sys.argv[2] == 'prepare':
    for path in LOGS + [f'{top}/{path}' for top in OWN + ['wild'] for path in ('a/a', 'a/b', 'b')]:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, 'w') as file:
            print(path, file=file)
else:
    run(int(sys.argv[3]))
