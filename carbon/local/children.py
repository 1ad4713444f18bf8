"""Child processes that cannot outlive their parent."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from carbon.local.errors import StackError

POLL_SECONDS = 0.03

# Leads the child's process group and waits on a pipe that only the parent holds. The pipe closes
# however the parent ends, SIGKILL included.
_WATCHDOG = """
read pid || kill -s KILL 0
read _
kill -s "$1" "$pid"
for _ in $(seq "$2"); do
    kill -0 "$pid" && ! grep -q '^State:.Z' "/proc/$pid/status" || break
    sleep 0.1
done
kill -s KILL 0
"""


def after_exit(script: str, *arguments: object, leases: Sequence[int]) -> subprocess.Popen[bytes]:
    """Starts a shell script whose `read` returns when this process ends."""
    return subprocess.Popen(
        ["/bin/sh", "-c", f"trap '' HUP INT TERM; {script}", "watchdog", *map(str, arguments)],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        bufsize=0,
        process_group=0,
        pass_fds=leases,
    )


class Child:
    """A running program, with its log and its own process group.

    It is killed `grace` seconds after `stop_signal`. `leases` are file descriptors that stay open
    until the whole group is gone. `options` go to `subprocess.Popen`.
    """

    def __init__(
        self,
        name: str,
        command: Sequence[str | Path],
        *,
        log: Path,
        env: Mapping[str, str],
        stop_signal: signal.Signals = signal.SIGTERM,
        grace: int = 10,
        leases: Sequence[int] = (),
        pass_fds: Sequence[int] = (),
        **options: Any,
    ) -> None:
        self.name, self.log = name, log
        self._stop_signal, self._grace = stop_signal, grace
        # The watchdog comes first, so that the program is never without one.
        signal_name = stop_signal.name.removeprefix("SIG")
        self._watchdog = after_exit(_WATCHDOG, signal_name, grace * 10, leases=leases)
        try:
            with log.open("ab") as output:
                self._log_start = output.tell()
                self._process = subprocess.Popen(
                    command,
                    env=env,
                    stdin=subprocess.DEVNULL,
                    process_group=self._watchdog.pid,
                    pass_fds=[*leases, *pass_fds],
                    **{"stdout": output, "stderr": output, **options},
                )
        except OSError as error:
            self._watchdog.communicate()
            raise StackError(f"Could not start {name}: {error}") from None
        assert self._watchdog.stdin
        self._watchdog.stdin.write(b"%d\n" % self._process.pid)

    @property
    def pid(self) -> int:
        return self._process.pid

    def check(self) -> None:
        """Raises if the program has ended."""
        if self._process.poll() is not None:
            raise self._failure(f"stopped unexpectedly ({self._ending()})")

    def wait_until(
        self,
        ready: Callable[[], bool],
        seconds: float = 240,
        meanwhile: Callable[[], None] = lambda: None,
    ) -> None:
        deadline = time.monotonic() + seconds
        while not ready():
            meanwhile()
            self.check()
            if time.monotonic() > deadline:
                raise self._failure(f"was not ready after {seconds:.0f} s")
            time.sleep(POLL_SECONDS)

    def finish(self, meanwhile: Callable[[], None] = lambda: None) -> None:
        """Waits for a program that does one job, and raises unless it succeeds."""
        try:
            while self._process.poll() is None:
                meanwhile()
                time.sleep(POLL_SECONDS)
        finally:
            self.stop()
        if self._process.returncode:
            raise self._failure(f"failed ({self._ending()})")

    def stop(self) -> None:
        self._process.send_signal(self._stop_signal)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(self._grace)
        self.kill()

    def kill(self) -> None:
        # Until the watchdog is reaped, no other group can take this group's id.
        if self._watchdog.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._watchdog.pid, signal.SIGKILL)
            self._watchdog.communicate()
        self._process.wait()

    def _ending(self) -> str:
        code = self._process.returncode
        return f"exit status {code}" if code >= 0 else f"signal {-code}"

    def _failure(self, what: str) -> StackError:
        with self.log.open("rb") as log:
            size = self.log.stat().st_size
            start = self._log_start if self._log_start <= size else 0  # It may have been rotated.
            log.seek(max(start, size - 4096))
            lines = log.read().decode(errors="replace").splitlines()[-12:]
        tail = "".join(f"\n  | {line}" for line in lines)
        subject = self.name[0].upper() + self.name[1:]
        return StackError(f"{subject} {what}. Its log is {self.log}{tail}")
