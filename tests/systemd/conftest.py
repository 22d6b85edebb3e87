import os
from pathlib import Path

import pytest

from support import machine
from systemd.node import Node, write_files


@pytest.fixture(scope="session")
def booted_node(library):
    machine.need("qemu-system-x86_64", "mke2fs", root=True)
    if "SGPU_TEST_ROOT" not in os.environ:
        pytest.fail("run these tests with scripts/test-systemd")
    root = Path(os.environ["SGPU_TEST_ROOT"])
    write_files(root, library)
    with machine.temporary_folder() as folder:
        node = Node(root, folder)
        try:
            node.make_disk()
            node.power_on()
            yield node
        finally:
            node.cut_power()


@pytest.fixture
def node(booted_node, request):
    """Idle, with the PrologFlags that the test's parameter names. The journal is shown if the test fails."""
    booted_node.wait_until_idle()
    booted_node.set_prolog_flags(getattr(request, "param", "Alloc"))
    began = booted_node.run("date +%s")
    yield booted_node
    print(booted_node.run(f"journalctl --no-pager --since=@{began} --lines=150"))
    booted_node.run("scancel --partition=gpu")
    booted_node.wait_until_idle()
    booted_node.wait_until_quiet()
