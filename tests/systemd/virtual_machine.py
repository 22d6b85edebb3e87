"""A machine that qemu emulates, booted from a folder. It has no network; commands reach it by qemu's guest agent."""

import base64
import contextlib
import itertools
import json
import socket
import subprocess
import time

from support import machine

PATIENCE = 900  # emulation is slow, and slower still on a busy host


class VirtualMachine:
    def __init__(self, root, folder):
        self._root, self._disk, self._socket = root, folder / "disk", folder / "agent"
        self._console = folder / "console"
        self._greetings = itertools.count(1)
        self._qemu = self._agent = None

    def make_disk(self):
        command = ["mke2fs", "-q", "-t", "ext4", "-d", self._root, self._disk, "4G"]
        subprocess.run(command, env={"PATH": machine.PATH}, check=True)

    def power_on(self):
        self._socket.unlink(missing_ok=True)
        options = f"""-accel tcg,thread=multi -m 2048 -smp 2 -nodefaults -display none -nic none -no-reboot
            -serial file:{self._console} -device virtio-rng-pci
            -drive file={self._disk},format=raw,if=virtio,cache=unsafe
            -device virtio-serial -chardev socket,id=agent,path={self._socket},server=on,wait=off
            -device virtserialport,chardev=agent,name=org.qemu.guest_agent.0
            -kernel {self._root}/vmlinuz -initrd {self._root}/initrd.img"""
        kernel_options = "root=/dev/vda rw console=ttyS0 mitigations=off quiet"
        self._qemu = subprocess.Popen(["qemu-system-x86_64", *options.split(), "-append", kernel_options])
        self.connect()

    def cut_power(self):
        if self._qemu:
            self._qemu.kill()
            self._qemu.wait()
        if self._agent:
            self._agent.close()

    def connect(self):
        def greets():
            assert not self._qemu or self._qemu.poll() is None, f"qemu has ended: {self._console.read_text()}"
            if self._agent:
                self._agent.close()
            self._agent = socket.socket(socket.AF_UNIX)
            with contextlib.suppress(OSError):
                self._agent.settimeout(10)
                self._agent.connect(str(self._socket))
                greeting = next(self._greetings)
                self._send("guest-sync", id=greeting)
                with self._agent.makefile() as answers:
                    # Answers to earlier greetings may come first.
                    return any(json.loads(line).get("return") == greeting for line in answers)

        machine.wait_for(greets, PATIENCE, "the guest agent")
        self._agent.settimeout(PATIENCE)
        self._answers = self._agent.makefile()

    def run(self, script, check=True):
        """Runs it in root's shell, and returns what it printed."""
        pid = self._ask("guest-exec", path="/bin/sh", arg=["-ec", script], **{"capture-output": True})["pid"]
        deadline = time.monotonic() + PATIENCE
        while not (status := self._ask("guest-exec-status", pid=pid))["exited"]:
            assert time.monotonic() < deadline, f"gave up waiting for {script}"
            time.sleep(0.5)
        out, err = (base64.b64decode(status.get(f"{name}-data", "")).decode() for name in ("out", "err"))
        assert status.get("exitcode") == 0 or not check, f"{script}:\n{out}\n{err}"
        return out.strip()

    def wait_for(self, condition):
        """Until this shell command succeeds."""
        self.run(f"until {condition}; do sleep 1; done")

    def _send(self, command, **arguments):
        self._agent.sendall(json.dumps({"execute": command, "arguments": arguments}).encode() + b"\n")

    def _ask(self, command, **arguments):
        self._send(command, **arguments)
        answer = json.loads(self._answers.readline())
        assert "return" in answer, answer
        return answer["return"]
