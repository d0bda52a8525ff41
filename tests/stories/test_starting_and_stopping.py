import os
import signal
import subprocess
import urllib.request

import psutil
import pytest

from tests.lab.processes import is_alive, wait_until
from tests.lab.server import FABWEB

pytestmark = pytest.mark.slow


def family(server):
    return psutil.Process(server.process.pid).children(recursive=True)


def worker_of(server):
    children = psutil.Process(server.process.pid).children()
    return next(
        (child.pid for child in children if is_alive(child.pid) and child.name() == "fabweb worker"), None
    )


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_stopping_leaves_no_process(server, how):
    assert urllib.request.urlopen(server.url + "/healthz").status == 200
    processes = family(server)
    server.process.send_signal(how)
    assert server.process.wait(30) == (0 if how == signal.SIGINT else -how)
    wait_until(lambda: not any(is_alive(process.pid) for process in processes), "all to end", timeout_s=20)
    assert "Traceback" not in server.console()


def test_a_dead_worker_is_replaced_and_a_second_server_says_what_is_in_its_way(server):
    first = worker_of(server)
    os.kill(first, signal.SIGKILL)
    wait_until(lambda: worker_of(server) not in (None, first), "a new worker")

    def refusal(port, **environment):
        command = [FABWEB, "up", "--port", port]
        ended = subprocess.run(command, env=server.environment | environment, capture_output=True, text=True)
        assert (ended.returncode, ended.stderr.count("\n")) == (2, 1)
        return ended.stderr

    assert "Address already in use" in refusal(server.url.rpartition(":")[2])
    assert "FABWEB_ENCRYPTION_KEY" in refusal("0", FABWEB_ENCRYPTION_KEY="another")
    (server.folder / "home" / "artifacts" / "installation").unlink()
    assert "storage" in refusal("0")
