#!/usr/bin/python3
"""Runs inside the guest: takes a script to run or a file to write from a virtio port, one a line."""

import base64
import json
import subprocess
import tempfile
import time


def answer(request):
    if "path" in request:
        with open(request["path"], "wb") as file:
            file.write(base64.b64decode(request["data"]))
        return {"id": request["id"]}
    # Files, not pipes, so that a command may leave a child running.
    with tempfile.TemporaryFile(dir="/run") as stdout, tempfile.TemporaryFile(dir="/run") as stderr:
        command = ["timeout", "--kill-after=5", str(request["seconds"]), "bash", "-ec", request["script"]]
        status = subprocess.call(command, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr)
        reply = {"id": request["id"], "status": status}
        for name, file in ("stdout", stdout), ("stderr", stderr):
            file.seek(0)
            reply[name] = file.read().decode(errors="backslashreplace")
    return reply


def main():
    with open("/dev/virtio-ports/agent", "r+b", buffering=0) as port:
        incoming = open(port.fileno(), "rb", closefd=False)  # noqa: SIM115
        outgoing = open(port.fileno(), "wb", closefd=False)  # noqa: SIM115
        while True:
            if line := incoming.readline():
                outgoing.write(json.dumps(answer(json.loads(line))).encode() + b"\n")
                outgoing.flush()
            else:  # the host has not connected yet
                time.sleep(0.2)


if __name__ == "__main__":
    main()
