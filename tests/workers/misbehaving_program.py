"""A node program for the tests of the runtime."""

import os
import signal
import subprocess
import time


def main(args, link):
    if args == "echo":
        print("noise on standard output")
        link.send_bytes(bytes(range(256)) * 4096)
        return link.receive()
    if args == "raise":
        raise RuntimeError("no such device")
    if args == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    subprocess.Popen(["sleep", "300"])
    link.send({"watchdog": os.getppid()})
    if args == "freeze":
        os.kill(os.getpid(), signal.SIGSTOP)
    time.sleep(300)
    return None
