"""A real SMTP server on loopback, and a real mail program that sends to it."""

import email
import email.policy
import shutil

from aiosmtpd.controller import Controller

from support import machine


class MailServer:
    def __init__(self, folder):
        machine.need("s-nail")
        [self._port], self.messages, self.program = machine.free_ports(1), [], folder / "mail"
        options = f"-:/ -Sv15-compat -Ssendwait -Snosave -Ssmtp-auth=none -Smta=smtp://127.0.0.1:{self._port}"
        program = shutil.which("s-nail", path=machine.PATH)
        machine.write_script(self.program, f'HOME={folder} exec {program} {options} -r sgpu@example.org "$@"')
        self._server = None

    def start(self):
        self._server = Controller(self, "127.0.0.1", self._port)
        self._server.start()

    def close(self):
        if self._server:
            self._server.stop()

    async def handle_DATA(self, server, session, envelope):
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        self.messages.append((envelope.rcpt_tos, str(message["Subject"]), message.get_content()))
        return "250 OK"
