"""Follows a page from top to bottom in an empty folder, as a person would."""

import io
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from contextlib import redirect_stdout, suppress
from types import ModuleType

from support.processes import PATIENCE_S
from typer.testing import CliRunner

from becalm.cli.app import build
from docs import pages, shown

SHOWN_FOLDER = "/home/you/shop"
# These load the reader's code, keep running or start other programs, so each needs a process of its own.
OWN_PROCESS = {"worker", "run", "check", "replay", "window", "serve", "demo"}


class Reader:
    def __init__(self, page, folder):
        self.page, self.folder = page, folder
        self.unread = pages.blocks(page)
        self.swaps = {SHOWN_FOLDER: str(folder)}
        """Text on the page, and what stands in for it here: an address, a long wait, a random id."""
        self.module = ModuleType("manual")
        """Where the page's Python runs."""
        self.in_process = True
        """Whether plain commands may save the cost of starting a process."""
        self._shell, self._outputs, self._printed = None, [], ""

    def close(self):
        if self._shell:
            with suppress(ProcessLookupError):
                os.killpg(self._shell.pid, signal.SIGKILL)
            self._shell.communicate()

    def follow(self, block):
        code = self.swapped(block.code)
        if block.file:
            (self.folder / block.file).write_text(code)
        elif block.language == "python":
            with redirect_stdout(io.StringIO()) as printed:
                exec(compile("\n" * block.line + code, block.page, "exec"), vars(self.module))
            self._printed = printed.getvalue()
        elif block.language == "text":
            self.expect(block.code, self._printed)
        else:
            self._converse(block.commands())

    def take(self, language):
        """The next block of data, for the page's setting to use or to check."""
        block = next(block for block in self.unread if block.language == language)
        self.unread.remove(block)
        return block.code

    def swapped(self, text):
        for written, real in self.swaps.items():
            text = text.replace(written, real)
        return text

    def expect(self, text, printed):
        random = shown.match(self.swapped(text), printed)
        assert random is not None, f"{self.page} shows:\n{text}\nThis was printed:\n{printed}"
        self.swaps |= random

    def type(self, command, status=0):
        """Run one command, and return what it printed."""
        command = self.swapped(command)
        self.in_process &= not command.startswith(("export ", "cd "))
        if self.in_process and (words := _plain_words(command)):
            done = CliRunner().invoke(build(words[0]), words, prog_name="becalm", catch_exceptions=False)
            ended, printed = done.exit_code, done.output
        else:
            ended, printed = self._in_shell(command), self._outputs[-1].read_text()
        assert ended == status, f"{self.page}: {command}\nExit {ended}:\n{printed}"
        return printed

    def wait_for(self, text):
        """Wait until the latest background command has printed this, and return all that it has printed."""
        deadline = time.monotonic() + PATIENCE_S
        while shown.match(f"{self.swapped(text).strip()}…", printed := self._outputs[-1].read_text()) is None:
            assert time.monotonic() < deadline, f"{self.page} shows:\n{text}\nThis was printed:\n{printed}"
            time.sleep(0.02)
        return printed

    def transcript(self):
        """What the shell's commands have printed."""
        return "".join(output.read_text() for output in self._outputs)

    def _converse(self, commands):
        """A command must succeed, unless `echo $?` follows and shows its status. Output that is shown must match."""
        for (command, output), following in zip(commands, [*commands[1:], ("", "")], strict=True):
            if command == "echo $?":
                continue
            printed = self.type(command, int(following[1]) if following[0] == "echo $?" else 0)
            if output.strip() and command.endswith("&"):
                self.expect(f"{output.strip()}…", self.wait_for(output))
            elif output.strip():
                self.expect(output, printed)

    def _in_shell(self, command):
        if self._shell is None:
            path = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
            self._shell = subprocess.Popen(
                ["bash", "-o", "pipefail"],
                env=os.environ | {"PATH": path, "PYTHONUNBUFFERED": "1"},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                start_new_session=True,
            )
        self._outputs.append(self.folder.parent / f"output-{len(self._outputs)}")
        output = shlex.quote(str(self._outputs[-1]))
        print(f"{{ {command}\n}} </dev/null >{output} 2>&1; echo $?", file=self._shell.stdin, flush=True)
        return int(self._shell.stdout.readline())


def _plain_words(command):
    """The arguments of a becalm command that needs neither a shell nor a process of its own."""
    if not command.startswith("becalm ") or re.search(r"[$|&<>;`~*]", re.sub(r"'[^']*'", "", command)):
        return None
    words = shlex.split(command, comments=True)[1:]
    return None if OWN_PROCESS & set(words) else words
