"""Runs one snippet after another in the same namespace. The protocol is in driver.rs."""

from __future__ import annotations

import ast
import linecache
import os
import signal
import sys
import traceback
import types
from os import _exit, close, dup2, getpid, write

TYPE_CHECKING = False
if TYPE_CHECKING:
    from asyncio import AbstractEventLoop
    from typing import Any, Callable, TextIO

RESEED_SIGNAL = 63
INTERRUPTED = 130
CO_COROUTINE = 0x80
FLAGS = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
# Tracebacks can quote this much of the latest sources.
MOST_SOURCE_CHARACTERS = 16 << 20


class Context:
    def __init__(self) -> None:
        here = os.path.dirname(__file__)
        self.requests = open(os.path.join(here, "requests"), "rb")
        self.replies = os.open(os.path.join(here, "replies"), os.O_WRONLY)
        self.null = os.open(os.devnull, os.O_WRONLY)
        self.pid = getpid()
        self.is_running = False
        self.loop: AbstractEventLoop | None = None
        self.sources: dict[str, int] = {}
        self.source_characters = 0
        self.stdin = sys.stdin

        # pickle and multiprocessing look for a snippet's classes in __main__.
        self.driver = sys.modules["__main__"]
        main = sys.modules["__main__"] = types.ModuleType("__main__")
        self.namespace = vars(main)
        self.namespace["__builtins__"] = sys.modules["builtins"]
        sys.argv[:] = [""]
        if sys.path[0] == os.path.realpath(here):
            sys.path[0] = ""
        signal.signal(RESEED_SIGNAL, reseed)

    def serve(self) -> None:
        self.let_go_of_output()
        while header := self.requests.read(4):
            fields = self.requests.read(int.from_bytes(header, "little")).split(b"\0")
            number, stdout, stderr, cwd, source, *variables = fields
            self.connect(stdout, stderr)
            exit_code = self.attempt(f"<snippet {int(number)}>", source.decode(), cwd, variables)
            flush()
            if getpid() != self.pid:
                # The snippet has forked, and this is the child.
                _exit(exit_code)
            self.let_go_of_output()
            write(self.replies, bytes([ord("D"), exit_code]))
        _exit(0)

    def connect(self, stdout: bytes, stderr: bytes) -> None:
        for path, target in (stdout, 1), (stderr, 2):
            opened = os.open(path, os.O_WRONLY)
            dup2(opened, target)
            close(opened)
        for name, fd in ("stdout", 1), ("stderr", 2):
            if getattr(getattr(sys, name), "closed", False):
                setattr(sys, name, open(fd, "w", buffering=1, closefd=False))
        # A new reader, as the last one may have read ahead or been closed by exit().
        if sys.stdin is self.stdin:
            old = self.stdin
            new: TextIO = open(0, encoding=old.encoding, errors=old.errors, closefd=False)
            sys.stdin = self.stdin = new

    def let_go_of_output(self) -> None:
        dup2(self.null, 1)
        dup2(self.null, 2)

    def attempt(self, name: str, source: str, cwd: bytes, variables: list[bytes]) -> int:
        try:
            try:
                signal.signal(signal.SIGINT, self.interrupt)
                self.is_running = True
                write(self.replies, b"S\0")
                if cwd:
                    os.chdir(cwd)
                for variable in variables:
                    key, _, value = variable.partition(b"=")
                    os.environb[key] = value
                self.run(name, source)
                return 0
            finally:
                self.is_running = False
                signal.signal(signal.SIGINT, self.interrupt)
        except SystemExit as error:
            if error.code is None or isinstance(error.code, int):
                return (error.code or 0) & 0xFF
            complain(f"{error.code}\n")
            return 1
        except BaseException as error:
            report(error)
            return INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1

    def interrupt(self, *_: object) -> None:
        if self.is_running:
            raise KeyboardInterrupt

    def run(self, name: str, source: str) -> None:
        self.remember(name, source)
        tree: Any = compile(source, name, "exec", FLAGS | ast.PyCF_ONLY_AST, True)
        last = None
        # As in a notebook, a semicolon keeps the last value from being shown.
        if tree.body and isinstance(tree.body[-1], ast.Expr) and source.rstrip()[-1] != ";":
            last = compile(ast.Expression(tree.body.pop().value), name, "eval", FLAGS, True)
        if tree.body:
            self.evaluate(compile(tree, name, "exec", FLAGS, True))
        if last:
            sys.displayhook(self.evaluate(last))

    def evaluate(self, code: types.CodeType) -> object:
        value = eval(code, self.namespace)
        if not code.co_flags & CO_COROUTINE:
            return value
        import asyncio

        # One loop for all snippets, so that sessions and tasks carry over too.
        if self.loop is None or self.loop.is_closed():
            self.loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self.loop)
        task = self.loop.create_task(value)
        try:
            return self.loop.run_until_complete(task)
        finally:
            # An interrupted task would go on during the next snippet.
            task.cancel()
            if not task.done():
                self.loop.run_until_complete(asyncio.gather(task, return_exceptions=True))

    def remember(self, name: str, source: str) -> None:
        lines = source.replace("\r\n", "\n").replace("\r", "\n").split("\n")
        linecache.cache[name] = (len(source), None, [line + "\n" for line in lines], name)
        self.sources[name] = len(name) + len(source)
        self.source_characters += self.sources[name]
        while self.source_characters > MOST_SOURCE_CHARACTERS:
            oldest = next(iter(self.sources))
            self.source_characters -= self.sources.pop(oldest)
            linecache.cache.pop(oldest, None)


def report(error: BaseException) -> None:
    """Prints a traceback that begins in the snippet and has none of this file's frames."""
    frames = error.__traceback__
    while frames and not frames.tb_frame.f_code.co_filename.startswith("<snippet "):
        frames = frames.tb_next
    frame = frames
    while frame:
        if frame.tb_next and frame.tb_next.tb_frame.f_globals is globals():
            frame.tb_next = None
        frame = frame.tb_next
    error.with_traceback(frames)
    try:
        if isinstance(error, SyntaxError) and error.text is None:
            error.text = linecache.getline(error.filename or "", error.lineno or 0) or None
        if sys.excepthook is not sys.__excepthook__:
            sys.excepthook(type(error), error, frames)
            return
    except BaseException:
        pass
    complain("".join(traceback.format_exception(type(error), error, frames)))


def complain(text: str) -> None:
    try:
        sys.stderr.write(text)
    except Exception:
        write(2, text.encode(errors="backslashreplace"))


def flush() -> None:
    for stream in sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__:
        try:
            if stream:
                stream.flush()
        except Exception:
            pass


def reseed(*_: object) -> None:
    generators: dict[str, Callable[[Any], object]] = {
        "random": lambda module: module.seed(),
        "numpy.random": lambda module: module.seed(),
        "torch": lambda module: module.seed(),
        "_ssl": lambda module: module.RAND_add(os.urandom(64), 64),
    }
    for name, seed in generators.items():
        try:
            if name in sys.modules:
                seed(sys.modules[name])
        except Exception:
            # Better no state than the same numbers as every clone.
            _exit(1)


Context().serve()
