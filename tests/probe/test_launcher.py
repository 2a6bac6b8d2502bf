"""Probes behind a launcher: a local prefix, and an sshd that the test starts on loopback."""

import os
import shutil
import socket
import subprocess
import sys
from contextlib import closing

import pytest

from tests.probe.probing import (
    LOST_LEAF,
    PATIENCE,
    Hanging,
    eventually,
    has_ended,
    leaf_and_grad,
    sliced,
)
from torchleaf.runtime.errors import Cancelled, ProbeError
from torchleaf.runtime.probe.attempts import Options
from torchleaf.runtime.probe.verdict import probe
from torchleaf.runtime.runner import Runner

SIMULATED = Options("simulated", PATIENCE)


def launched(launcher, piece, cancelled=lambda: False):
    with closing(Runner(None, launcher)) as runner:
        return probe(piece, runner, SIMULATED, cancelled)


@pytest.fixture(scope="module")
def ssh(tmp_path_factory):
    sshd = shutil.which("sshd") or shutil.which("sshd", path="/usr/sbin")
    if not (sshd and shutil.which("ssh")):
        assert os.environ.get("CI") != "true", "CI needs openssh-server and openssh-client"
        pytest.skip("needs OpenSSH's server and client")
    folder = tmp_path_factory.mktemp("ssh")
    for name in ("host", "user"):
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", folder / name], check=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (folder / "known").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    if os.getuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)  # As root, sshd does not start without it.
    settings = (
        *(f"ListenAddress=127.0.0.1:{port}", f"HostKey={folder / 'host'}", "PidFile=none"),
        *(f"AuthorizedKeysFile={folder / 'user.pub'}", "AuthenticationMethods=publickey"),
        "StrictModes=no",
    )
    command = [sshd, "-De", "-f", os.devnull, *(f"-o{one}" for one in settings)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert any("Server listening" in line for line in server.stderr)
            known = f"UserKnownHostsFile={folder / 'known'}"
            options = (f"-o{one}" for one in (known, "BatchMode=yes", "IdentitiesOnly=yes"))
            key = ["-i", str(folder / "user")]
            yield ["ssh", "-F", os.devnull, *options, *key, f"-p{port}", "127.0.0.1"]
        finally:
            server.terminate()


def test_a_prefix_that_prints_a_banner(tmp_path):
    launcher = ["sh", "-c", 'printf Welcome; exec "$@"', "sh", sys.executable]
    result = launched(launcher, sliced(tmp_path, LOST_LEAF))
    assert leaf_and_grad(result) == (False, False)
    assert f"`{sys.executable}`, through `sh -c " in result.paragraph


@pytest.mark.parametrize(
    ("launcher", "message"),
    [
        (["no-such-launcher"], "cannot start `no-such-launcher`"),
        (["sh", "-c", "echo no nodes free >&2"], "did not start the probe: no nodes free"),
    ],
)
def test_a_launcher_that_fails(tmp_path, launcher, message):
    with pytest.raises(ProbeError, match=message):
        launched(launcher, sliced(tmp_path, LOST_LEAF))


def test_through_ssh(tmp_path, ssh):
    result = launched([*ssh, sys.executable], sliced(tmp_path, LOST_LEAF))
    assert leaf_and_grad(result) == (False, False)


def test_cancelling_ends_the_process_behind_ssh(tmp_path, ssh):
    hanging = Hanging()
    piece = sliced(tmp_path, hanging.program)
    with pytest.raises(Cancelled):
        launched([*ssh, sys.executable], piece, lambda: hanging.pid() is not None)
    assert eventually(lambda: has_ended(hanging.pid()))
