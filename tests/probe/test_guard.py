"""A probe changes nothing outside its folder, and says which line tried to."""

import ctypes
import os
import socket
import subprocess
import sys
from dataclasses import replace

import pytest

from tests.probe.probing import LOST_LEAF, leaf_and_grad, probed, run, sliced

IMPORTS = (
    "import concurrent.futures, multiprocessing, os, pathlib, shutil, socket, sqlite3, "
    "subprocess, sys, tempfile, threading, ctypes.util, platform, numpy, torch"
)
SCRIPTED = "torch.jit.trace(torch.nn.ReLU(), torch.ones(1))"
FUNCTION = "torch.jit.CompilationUnit('def f(x):\\n  return x\\n').f"


@pytest.fixture
def home(tmp_path):
    """A folder of the user's, which must be the same after the test."""
    folder = tmp_path.resolve() / "home"
    (folder / "empty").mkdir(parents=True)
    (folder / "best").write_text("precious")

    def state():
        stats = {path: path.lstat() for path in (folder, *folder.rglob("*"))}
        return {path: (one.st_mode, one.st_size, one.st_ctime_ns) for path, one in stats.items()}

    before = state()
    yield folder
    assert state() == before and (folder / "best").read_text() == "precious"


def start(home):
    return f"{IMPORTS}\nhome = {str(home)!r}\nbest, new = home + '/best', home + '/new'\n"


def running(home, code, **options):
    """Runs code that the slicer cannot see into, and so cannot leave out, at line 3."""
    program = f"""
        import torch
        size = exec({start(home) + code!r}, {{}}) or 1
        w = torch.ones(size, requires_grad=True)  # here
    """
    return probed(home.parent, program, **options)


def assert_refused(result, line, deed):
    tried = f"line {line} tried to {deed}"
    assert result.reason == f"{tried}, which a probe refuses", result.summary
    assert (result.status, result.tensor, result.refused) == ("inconclusive", None, (tried,))


@pytest.mark.parametrize(
    ("lines", "line", "verb"),
    [
        ("v.register_hook(lambda g: torch.save(g, best))", 5, "write"),
        ("v = v * len(pathlib.Path(best).rename(new).name)", 5, "rename"),
        ("v = v * len(numpy.lib.format.open_memmap(best, mode='w+', shape=(2,)))", 5, "write"),
        (
            "def helper():\n    try:\n        return len(pathlib.Path(best).replace(new).name)\n"
            "    except BaseException:\n        return 1\nv = v * helper()",
            7,
            "rename",
        ),
    ],
)
def test_a_write_that_stays_in_the_slice(home, lines, line, verb):
    program = f"{start(home)}v = w = torch.ones(2, requires_grad=True)  # here\n{lines}\n"
    result = probed(home.parent, program + "v.sum().backward()\n")
    assert_refused(result, line, f"{verb} `{home}/best`")


@pytest.mark.parametrize(
    ("code", "verb", "name"),
    [
        ("open(best, 'a')", "write", "best"),
        ("open(best.encode(), 'r+b')", "write", "best"),
        ("os.open(best, os.O_RDONLY | os.O_TRUNC)", "write", "best"),
        ("os.open('best', os.O_WRONLY, dir_fd=os.open(home, 0))", "write", "best"),
        ("os.chdir(home); open('new', 'x')", "write", "new"),
        ("open(os.path.relpath(best), 'w')", "write", "best"),
        ("os.symlink(home, 'link'); open('link/best', 'w')", "write", "best"),
        ("open('own', 'w'); os.replace('own', best)", "write", "best"),
        ("os.remove(best)", "remove", "best"),
        ("os.remove('best', dir_fd=os.open(home, 0))", "remove", "best"),
        ("os.rmdir(home + '/empty/')", "remove", "empty"),
        ("shutil.rmtree(home + '/empty', ignore_errors=True)", "remove", "empty"),
        ("os.makedirs(new + '/deep')", "create", "new"),
        ("os.truncate(best, 0)", "truncate", "best"),
        ("os.chmod(best, 0)", "change", "best"),
        ("os.fchmod(os.open(best, 0), 0)", "change", "best"),
        ("os.chown(best, -1, -1)", "change", "best"),
        ("pathlib.Path(best).touch()", "change", "best"),
        ("os.link(best, 'own')", "link to", "best"),
        ("os.symlink('own', new)", "create", "new"),
        ("os.mkfifo(new)", "write", "new"),
        ("sqlite3.connect(new)", "write", "new"),
        ("numpy.ones(2).tofile(best)", "write", "best"),
        ("torch.save(1, pathlib.Path(best))", "write", "best"),
        (f"torch.jit.save({SCRIPTED}, best)", "write", "best"),
        (f"{SCRIPTED}._save_for_lite_interpreter(best)", "write", "best"),
        (f"{FUNCTION}.save(filename=best)", "write", "best"),
        ("torch.package.PackageExporter(best)", "write", "best"),
        ("torch.from_file(best, shared=True, size=9).zero_()", "write", "best"),
        ("torch.UntypedStorage.from_file(best, True, 99)", "write", "best"),
        ("torch.FloatStorage.from_file(best, True, 99)", "write", "best"),
        ("torch.distributed.FileStore(best, 1)", "write", "best"),
        ("threading.Timer(0.05, torch.save, (1, best)).start()", "write", "best"),
        ("concurrent.futures.ThreadPoolExecutor().submit(os.remove, best)", "remove", "best"),
        ("multiprocessing.Pool(1).apply(os.remove, [best])", "remove", "best"),
        ("while True:\n    try: os.remove(best)\n    except OSError: pass", "remove", "best"),
    ],
)
def test_files_outside_the_folder(home, code, verb, name):
    assert_refused(running(home, code), 3, f"{verb} `{home}/{name}`")


@pytest.mark.parametrize(
    ("code", "deed"),
    [
        ("subprocess.run(['touch', new])", "start `touch`"),
        ("os.popen('touch ' + new).read()", "start `touch`"),
        ("os.system('touch ' + new)", "start `touch`"),
        ("os.posix_spawnp('touch', ['touch', new], {})", "start `touch`"),
        ("os.execv(sys.executable, ['python', '-V'])", f"start `{sys.executable}`"),
        ("multiprocessing.get_context('spawn').Process().start()", f"start `{sys.executable}`"),
        ("os.fork()", "fork its process"),
        # Only the event, so that a broken guard asks no name server.
        ("sys.audit('socket.getaddrinfo', 'a.test', 1, 0, 0, 0)", "look up the host `a.test`"),
    ],
)
def test_processes_and_names(home, code, deed):
    assert_refused(running(home, code), 3, deed)


def test_another_process_gets_no_signal(home):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as other:
        result = running(home, f"os.kill({other.pid}, 15)")
    assert_refused(result, 3, f"signal the process {other.pid}")
    assert other.returncode == 0


@pytest.mark.parametrize(
    ("kind", "code"),
    [
        (socket.SOCK_STREAM, "socket.create_connection(address)"),
        (
            socket.SOCK_STREAM,
            "from urllib.request import *; build_opener(ProxyHandler({})).open(url)",
        ),
        (socket.SOCK_STREAM, "torch.distributed.TCPStore(*address)"),
        (socket.SOCK_DGRAM, "socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', address)"),
    ],
)
def test_connections(home, kind, code):
    with socket.socket(type=kind) as listener:
        listener.bind(("127.0.0.1", 0))
        listener.setblocking(False)
        if kind == socket.SOCK_STREAM:
            listener.listen()
        address = listener.getsockname()
        where = f"127.0.0.1:{address[1]}"
        result = running(home, f"address, url = {address}, 'http://{where}'\n{code}")
        assert_refused(result, 3, f"connect to `{where}`")
        with pytest.raises(BlockingIOError):
            listener.accept() if kind == socket.SOCK_STREAM else listener.recv(1)


def has_landlock():
    return sys.platform == "linux" and ctypes.CDLL(None).syscall(444, None, 0, 1) >= 2


@pytest.mark.skipif(not has_landlock(), reason="needs Landlock")
def test_native_code_that_python_does_not_hear_of(home):
    code = """
libc = ctypes.CDLL(None, use_errno=True)
if libc.unlink(best.encode()) and libc.creat(best.encode(), 0o600) < 0:
    raise RuntimeError(os.strerror(ctypes.get_errno()))
"""
    result = running(home, code)
    assert result.status == "inconclusive" and "only in its own folder" in result.reason
    assert "[line 3]" in result.reason


@pytest.mark.parametrize(
    "code",
    [
        "torch.save(torch.ones(1), 'own'); os.rename('own', 'other'); torch.load('other')",
        f"torch.jit.save({SCRIPTED}, 'own'); torch.from_file('own', shared=True, size=1)",
        "os.makedirs('a/b'); shutil.copy2(best, 'a/b'); os.rename('a/b', 'c'); shutil.rmtree('c')",
        "os.symlink(best, 'link'); os.remove('link')",
        "tempfile.TemporaryFile(); tempfile.NamedTemporaryFile(); tempfile.TemporaryDirectory()",
        "open(os.devnull, 'w').write('x'); open('/dev/stderr', 'w').write('x')",
        "open(best).read(); torch.from_file(best, size=1); os.makedirs(home, exist_ok=True)",
        "sqlite3.connect(':memory:'); sqlite3.connect('own')",
        "platform.processor(); ctypes.util.find_library('c')",
        "multiprocessing.Value('i'); torch.ones(1).share_memory_()",
        "multiprocessing.set_start_method('fork')",
        "assert len(list(torch.utils.data.DataLoader(torch.ones(4, 2), num_workers=2))) == 4",
        "port = socket.create_server(('127.0.0.1', 0)).getsockname()[1]\n"
        "torch.distributed.init_process_group('gloo', f'tcp://127.0.0.1:{port}', "
        "rank=0, world_size=1)",
    ],
)
def test_ordinary_work_goes_on(home, code):
    result = running(home, code)
    assert leaf_and_grad(result) == (True, True) and result.refused == ()


def importing(home, package):
    """Probes a program that needs a package, which lies where the analysis does not look."""
    site = home.parent / "site"
    site.mkdir()
    (site / "library.py").write_text(start(home) + package)
    piece = sliced(home.parent, "import colorsys\n" + LOST_LEAF.replace("3", "len([colorsys])"))
    # The statement keeps its line in the slice.
    load = f"import sys; sys.path.append({str(site)!r}); import library as colorsys"
    result = run(replace(piece, body=piece.body.replace("import colorsys", load)))
    assert os.listdir(site) == ["library.py"]
    return result


def test_an_import_that_fills_its_cache(home):
    result = importing(home, "os.makedirs(os.environ['XDG_CACHE_HOME'] + '/library')")
    assert leaf_and_grad(result) == (False, False) and result.refused == ()


def test_an_import_that_can_do_without(home):
    result = importing(home, "try: os.mkdir(new)\nexcept OSError: pass")
    assert leaf_and_grad(result) == (False, False)
    assert result.notes == (
        f"An import at line 1 tried to create `{home}/new`, which was refused.",
    )


def test_an_import_that_cannot(home):
    result = importing(home, "os.mkdir(new)")
    assert result.status == "inconclusive"
    assert result.reason.startswith(f"an import at line 1 tried to create `{home}/new`")
