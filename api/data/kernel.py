"""The code interpreter's kernel for Python; interpreter.py describes the pipes.

As in a notebook, a cell's last expression is its result, `await` works at the top level, `display`
shows more results, `!COMMAND` runs a shell, and matplotlib's figures become pictures.
"""
from __future__ import annotations

import ast
import base64
import builtins
import contextlib
import importlib.machinery
import inspect
import io
import json
import linecache
import os
import re
import shlex
import signal
import subprocess
import sys
import threading
import traceback
import types
from typing import Any, Dict, Iterator

Event = Dict[str, Any]

BACKEND = "yett_inline"
FORMATS = {"html": "text/html", "markdown": "text/markdown", "svg": "image/svg+xml",
           "png": "image/png", "jpeg": "image/jpeg", "pdf": "application/pdf",
           "latex": "text/latex", "json": "application/json",
           "javascript": "application/javascript"}
ESCAPE = re.compile(r"(\s*)(!|%pip |%cd |%matplotlib\b)(.*)")


class Output(io.TextIOWrapper):
    """Writes whole lines, so that one print() is one event."""

    def __init__(self, fd: int) -> None:
        super().__init__(open(fd, "wb", closefd=False), "utf-8", "backslashreplace",
                         line_buffering=True)


class Backend:
    """An importer that gives matplotlib a backend, if a cell imports it and has chosen none."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel

    def find_spec(self, name: str, *_: Any) -> Any:
        # Not through MPLBACKEND, since child processes would inherit that and lack the module.
        if name == "matplotlib.pyplot" and "MPLBACKEND" not in os.environ:
            library = sys.modules["matplotlib"]
            if dict.get(library.rcParams, "backend") == dict.get(library.rcParamsOrig, "backend"):
                library.rcParams["backend"] = f"module://{BACKEND}"
        loader: Any = self
        return importlib.machinery.ModuleSpec(name, loader) if name == BACKEND else None

    def create_module(self, _: Any) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        from matplotlib.backends.backend_agg import FigureCanvasAgg
        module.FigureCanvas = FigureCanvasAgg
        module.show = lambda *_, **__: self.kernel.show_figures()


def is_instance(value: Any, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def as_json(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    return json.loads(json.dumps(value, default=str), parse_constant=lambda _: None)


def representations(value: Any) -> Iterator[tuple[str, Any]]:
    """One that fails is left out, as it must not fail the cell."""
    if isinstance(value, type):
        return
    for name in FORMATS:
        if hasattr(type(value), f"_repr_{name}_"):
            with contextlib.suppress(Exception):
                yield name, getattr(value, f"_repr_{name}_")()
    with contextlib.suppress(Exception):
        if hasattr(type(value), "_repr_mimebundle_"):
            bundle = value._repr_mimebundle_(include=None, exclude=None)
            bundle = bundle[0] if isinstance(bundle, tuple) else bundle
            yield from ((name, bundle.get(kind)) for name, kind in FORMATS.items())
        elif is_instance(value, "matplotlib.figure", "Figure"):
            picture = io.BytesIO()
            value.savefig(picture, format="png", bbox_inches="tight")
            yield "png", picture.getvalue()
        elif is_instance(value, "pandas", "DataFrame"):
            yield "data", as_json({str(name): column.tolist() for name, column in value.items()})
        elif isinstance(value, (dict, list)):
            yield "json", as_json(value)


def describe(value: Any) -> Event:
    event: Event = {"type": "result", "text": value if isinstance(value, str) else repr(value)}
    for name, form in representations(value):
        form = form[0] if isinstance(form, tuple) and form else form
        if isinstance(form, bytes):
            event[name] = base64.b64encode(form).decode()
        elif form is not None:
            with contextlib.suppress(TypeError, ValueError):
                event[name] = as_json(form)
    return event


def expand_escape(line: str) -> str | None:
    match = ESCAPE.fullmatch(line)
    if not match:
        return None
    indent, kind, rest = match.groups()
    if kind == "%matplotlib":
        return f"{indent}pass"
    if kind == "%cd ":
        return f"{indent}__import__('os').chdir({os.path.expanduser(rest.strip())!r})"
    command = rest if kind == "!" else f"{shlex.quote(sys.executable)} -m pip {rest}"
    return f"{indent}__shell__({command!r})"


def parse(code: str, name: str) -> ast.Module:
    """Only a line that Python rejects is taken as an escape, so strings are left alone."""
    lines = code.split("\n")
    while True:
        try:
            return ast.parse("\n".join(lines), name)
        except SyntaxError as error:
            index = (error.lineno or 0) - 1
            expanded = expand_escape(lines[index]) if 0 <= index < len(lines) else None
            if expanded is None:
                if (error.text or "").lstrip().startswith("%"):
                    error.msg = "of IPython's magics, only %pip, %cd and %matplotlib work here"
                raise
            lines[index] = expanded


def describe_error(error: BaseException) -> Event:
    frames = error.__traceback__
    while frames and not frames.tb_frame.f_code.co_filename.startswith("<cell "):
        frames = frames.tb_next
    value = "<str() failed>"
    with contextlib.suppress(Exception):
        value = str(error)
    return {"type": "error", "name": type(error).__name__, "value": value,
            "traceback": "".join(traceback.format_exception(type(error), error, frames))}


@contextlib.contextmanager
def environment(variables: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def flush_outputs() -> None:
    for stream in sys.stdout, sys.stderr:
        with contextlib.suppress(Exception):
            stream.flush()


def shell(command: str) -> None:
    flush_outputs()
    subprocess.run(command, shell=True, check=False)


class Kernel:
    def __init__(self, events: int) -> None:
        self.events = open(events, "wb")
        self.sending = threading.Lock()
        self.pid = os.getpid()
        self.count = 0
        self.loop: Any = None
        self.interruptible = False
        self.main = types.ModuleType("__main__")

    def interrupt(self, *_: Any) -> None:
        if self.interruptible:
            self.interruptible = False
            raise KeyboardInterrupt

    def send(self, event: Event) -> None:
        flush_outputs()
        line = json.dumps(event).encode() + b"\n"
        with self.sending:
            self.events.write(line)
            self.events.flush()

    def display(self, *values: Any, **_: Any) -> None:
        for value in values:
            self.send({**describe(value), "is_main_result": False})

    def show_figures(self) -> None:
        pyplot = sys.modules.get("matplotlib.pyplot")
        if not pyplot or not pyplot.get_fignums() or pyplot.get_backend() != f"module://{BACKEND}":
            return
        try:
            self.display(*map(pyplot.figure, pyplot.get_fignums()))
        finally:
            pyplot.close("all")

    def evaluate(self, tree: Any, name: str, mode: str) -> Any:
        code = compile(tree, name, mode, ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        value = eval(code, vars(self.main))
        if not code.co_flags & inspect.CO_COROUTINE:
            return value
        import asyncio
        self.loop = self.loop or asyncio.new_event_loop()
        task = self.loop.create_task(value)
        try:
            return self.loop.run_until_complete(task)
        finally:
            task.cancel()

    def run(self, code: str) -> None:
        self.count += 1
        name = f"<cell {self.count}>"
        linecache.cache[name] = (len(code), None, code.splitlines(True), name)
        tree = parse(code, name)
        last = tree.body[-1] if tree.body else None
        if not isinstance(last, ast.Expr) or code.rstrip().endswith(";"):
            self.evaluate(tree, name, "exec")
            return
        tree.body.pop()
        self.evaluate(tree, name, "exec")
        value = self.evaluate(ast.Expression(last.value), name, "eval")
        if value is not None:
            vars(self.main)["_"] = value
            self.send({**describe(value), "is_main_result": True})

    def serve(self, request: Event) -> None:
        try:
            with environment(request["env"]):
                self.interruptible = True
                try:
                    self.run(request["code"])
                finally:
                    self.interruptible = False
                    if os.getpid() != self.pid:  # The cell has forked, and this is the child.
                        flush_outputs()
                        os._exit(0)
                    self.show_figures()
        except BaseException as error:
            self.send(describe_error(error))
        self.send({"type": "end_of_execution"})


def main() -> None:
    requests, events = map(int, os.environ.pop("KERNEL_FDS").split())
    os.set_inheritable(requests, False)
    os.set_inheritable(events, False)
    kernel = Kernel(events)
    signal.signal(signal.SIGINT, kernel.interrupt)
    sys.stdout, sys.stderr = Output(1), Output(2)
    vars(builtins).update(display=kernel.display, __shell__=shell)
    finder: Any = Backend(kernel)
    sys.meta_path.insert(0, finder)
    sys.path.insert(0, "")
    sys.modules["__kernel__"] = sys.modules["__main__"]
    sys.modules["__main__"] = kernel.main
    with open(requests, "rb") as lines:
        for line in lines:
            kernel.serve(json.loads(line))


if __name__ == "__main__":
    main()
