"""Records which files and modules the user's code reads while it runs.

An audit hook reports files opened and directories listed from Python. `sys.monitoring` reports executed modules, and
paths passed to native readers such as safetensors, OpenCV and HDF5, which raise no audit event.
"""

import builtins
import importlib
import os
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import takewhile
from pathlib import Path
from types import BuiltinMethodType, CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from bench.extensions.origins import Origin, get_origin
from bench.extensions.source_digests import digest_source_file
from bench.store.file_digests import digest_files, read_status

FILE, DIRECTORY, MODULE, OUTPUT = "file", "directory", "module", "output"
WRITE_FLAGS = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_TRUNC
WRITER_NAME = re.compile(r"write|save|dump|export", re.IGNORECASE)
SOURCE_READERS = ("linecache.py", "tokenize.py")
"""Standard modules that read source files for tracebacks and `inspect`."""
MONITORING_TOOL_IDS = (3, 4)
"""The ids that Python does not reserve for debuggers, coverage, profilers or optimizers."""


class Read(NamedTuple):
    path: Path
    kind: str
    digest: str
    """Of the content at the time of the read. Empty for a directory or an output."""
    is_direct: bool
    """The user's code named the path itself. Otherwise a library did."""
    callers: tuple[type, ...]
    """The type of `self` in each frame on the stack, innermost first."""
    caller_files: frozenset[str]
    alias: str = ""
    """A name for the input that stays the same when a new version of it has another path."""


@dataclass(eq=False)
class Observation:
    _reads: dict[tuple, Read] = field(default_factory=dict)
    _writable_times: dict[Path, int] = field(default_factory=dict)
    """The modification time of each file that was opened for update or passed to a native function."""
    _calls: set[tuple[CodeType, CodeType | None]] = field(default_factory=set)
    """The pairs of a function and its caller that are recorded already."""
    _module_states: dict[str, tuple[dict[str, Any], list]] = field(default_factory=dict)
    """For each executed file, its globals and their signature at the first call."""

    def list_reads(self) -> list[Read]:
        """Return the reads so far, without the files that the user's code has written."""
        self._detect_writes()
        return [read for read in self._reads.values() if read.kind != OUTPUT and read.path not in _written_files]

    def list_writes(self) -> list[Read]:
        """Return the accesses so far to files that the user's code has written."""
        self._detect_writes()
        return [read for read in self._reads.values() if read.path in _written_files]

    def _detect_writes(self) -> None:
        for path, modified_ns in self._writable_times.items():
            if not path.is_file() or path.stat().st_mtime_ns != modified_ns:
                _written_files.add(path)


_observations: list[Observation] = []
_written_files: set[Path] = set()
_retained_reads: dict[str, dict[Path, Read]] = {}
"""By source file, the reads whose result its module may hold in a global, and which therefore happen only once."""
_thread_state = threading.local()


@contextmanager
def observe_reads() -> Iterator[Observation]:
    """Record the reads of the code that this package calls within the block. Blocks may be nested."""
    observation, events = Observation(), sys.monitoring.events
    tool_id = _install_hooks()
    _observations.append(observation)
    sys.monitoring.set_events(tool_id, events.PY_START | events.CALL)
    sys.monitoring.restart_events()
    try:
        yield observation
    finally:
        _observations.remove(observation)
        if not _observations:
            sys.monitoring.set_events(tool_id, events.NO_EVENTS)
        _retain_reads(observation)


def list_retained_reads(source_files: list[Path]) -> list[Read]:
    """Return what these modules read when they were imported, or when they filled a global cache."""
    reads = [read for file in source_files for read in _retained_reads.get(str(file), {}).values()]
    return [read for read in reads if read.path not in _written_files]


def clear_written_files() -> bool:
    """Let the files written so far count as inputs from now on. Return whether there were any."""
    had_files = bool(_written_files)
    _written_files.clear()
    return had_files


def report_read(path: Path, alias: str) -> None:
    """Record a file that this package reads on behalf of the user's code."""
    _add_read(path, FILE, sys._getframe(1), is_direct=True, alias=alias)


def digest_input_file(path: Path) -> str:
    return digest_source_file(path) if path.suffix == ".py" else digest_files([read_status(path)])


@cache
def _install_hooks() -> int:
    tool_id = next(number for number in MONITORING_TOOL_IDS if sys.monitoring.get_tool(number) is None)
    sys.monitoring.use_tool_id(tool_id, "crossthreat")
    sys.monitoring.register_callback(tool_id, sys.monitoring.events.PY_START, _handle_function_start)
    sys.monitoring.register_callback(tool_id, sys.monitoring.events.CALL, _handle_call)
    sys.addaudithook(_handle_audit_event)
    return tool_id


def _handle_audit_event(event: str, arguments: tuple) -> None:
    if not _observations or event not in ("open", "os.listdir", "os.scandir", "os.rename"):
        return
    if event == "os.rename":
        _record_access(arguments[1], OUTPUT, sys._getframe().f_back)
    elif event == "open":
        kind = OUTPUT if arguments[2] & WRITE_FLAGS else FILE
        _record_access(arguments[0], kind, sys._getframe().f_back, may_write=bool(arguments[2] & os.O_RDWR))
    else:
        _record_access(arguments[0] or ".", DIRECTORY, sys._getframe().f_back)


def _handle_function_start(code: CodeType, offset: int) -> Any:
    file = code.co_filename
    if get_origin(file) is not Origin.USER:
        return sys.monitoring.DISABLE
    frame = sys._getframe(1)
    call = code, frame.f_back.f_code if frame.f_back else None
    if code.co_name == "<module>":
        _retained_reads.pop(file, None)
    elif all(call in observation._calls for observation in _observations):
        return None
    for observation in _observations:
        observation._calls.add(call)
        if file not in observation._module_states and file not in _list_importing_files(frame):
            observation._module_states[file] = frame.f_globals, _get_state_signature(frame.f_globals)
    _record_access(file, MODULE, frame)
    return None


def _handle_call(code: CodeType, offset: int, function: Any, argument: Any) -> Any:
    origin = get_origin(code.co_filename)
    if origin in (Origin.USER, Origin.LIBRARY) and issubclass(type(argument), str | bytes | os.PathLike):
        if function is importlib.import_module or function is builtins.__import__:
            # A module that is imported already executes nothing.
            file = getattr(sys.modules.get(argument), "__dict__", {}).get("__file__")
            if file and get_origin(file) is Origin.USER:
                _record_access(file, MODULE, sys._getframe(1))
            return None
        if _may_read_natively(function, origin):
            kind = OUTPUT if WRITER_NAME.search(str(getattr(function, "__name__", ""))) else FILE
            _record_access(argument, kind, sys._getframe(1), may_write=True)
            return None
    return None if origin is Origin.USER else sys.monitoring.DISABLE


def _may_read_natively(function: Any, caller_origin: Origin) -> bool:
    """False for the standard library, whose reads are audited, and for Python code whose own calls are monitored."""
    if isinstance(function, FunctionType | MethodType):
        is_library = hasattr(function, "__code__") and get_origin(function.__code__.co_filename) is Origin.LIBRARY
        return caller_origin is Origin.USER and is_library
    owner = getattr(function, "__objclass__", function)
    if isinstance(function, BuiltinMethodType) and not isinstance(function.__self__, ModuleType | None):
        owner = function.__self__ if isinstance(function.__self__, type) else type(function.__self__)
    module = str(getattr(owner, "__module__", ""))
    if module == "builtins":  # Rust extensions report this module too.
        return getattr(builtins, str(getattr(owner, "__name__", "")), None) is not owner
    file = getattr(sys.modules.get(module), "__dict__", {}).get("__file__")
    return module.partition(".")[0] not in sys.stdlib_module_names and not (file and get_origin(file) is Origin.USER)


def _record_access(name: Any, kind: str, frame: FrameType | None, may_write: bool = False) -> None:
    if isinstance(name, int) or frame is None or getattr(_thread_state, "is_recording", False):
        return
    _thread_state.is_recording = True  # Hashing a file opens it.
    try:
        with suppress(OSError, ValueError, TypeError):  # `name` is not a readable path.
            _record_path(Path(os.path.abspath(os.fsdecode(name))), kind, frame, may_write)  # noqa: PTH100
    finally:
        _thread_state.is_recording = False


def _record_path(path: Path, kind: str, frame: FrameType, may_write: bool) -> None:
    if not (kind == OUTPUT or (path.is_dir() if kind == DIRECTORY else path.is_file())):
        return
    if get_origin(str(path)) is not Origin.USER or (reader := _find_reader(frame)) is None:
        return
    if kind == OUTPUT:
        _written_files.add(path)
    elif may_write:
        for observation in _observations:
            observation._writable_times.setdefault(path, path.stat().st_mtime_ns)
    _add_read(path, kind, frame, is_direct=reader is Origin.USER and kind != MODULE)


def _find_reader(innermost: FrameType) -> Origin | None:
    """Return whose code makes the access, or None if this package, an import or a traceback makes it."""
    reader = None
    for frame in _walk_stack(innermost):
        file = frame.f_code.co_filename
        origin = get_origin(file)
        if origin is Origin.USER:
            return reader or origin
        if origin is Origin.PACKAGE:
            # A library function can be the user's `_target_`, which is then called by `call_target`.
            return reader if frame.f_code is call_target.__code__ else None
        if "importlib._bootstrap" in file or file.endswith(SOURCE_READERS) or frame.f_code.co_name == "<module>":
            return None
        reader = origin if origin is Origin.LIBRARY else reader
    return reader  # A thread that was started by the user's code.


def call_target(target: Any, settings: dict[str, Any]) -> Any:
    """Call the user's `target`. Its reads are recorded even if it is part of a library."""
    return target(**settings)


def _add_read(path: Path, kind: str, innermost: FrameType, is_direct: bool, alias: str = "") -> None:
    content_digest = ""
    frames = list(_walk_stack(innermost))
    methods = (frame for frame in frames if frame.f_code.co_argcount and frame.f_code.co_varnames[0] == "self")
    callers = tuple(dict.fromkeys(type(frame.f_locals.get("self")) for frame in methods))
    key = path, kind, is_direct, callers, tuple(_list_importing_files(innermost))
    for observation in _observations:
        if key not in observation._reads:
            content_digest = content_digest or ("" if kind in (DIRECTORY, OUTPUT) else digest_input_file(path))
            files = frozenset(frame.f_code.co_filename for frame in frames)
            observation._reads[key] = read = Read(path, kind, content_digest, is_direct, callers, files, alias)
            for file in key[-1] if kind != OUTPUT else ():
                _retained_reads.setdefault(file, {})[path] = read


def _walk_stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _list_importing_files(innermost: FrameType) -> list[str]:
    """Return the user's modules whose top-level code is running on behalf of this package."""
    frames = takewhile(lambda frame: get_origin(frame.f_code.co_filename) is not Origin.PACKAGE, _walk_stack(innermost))
    return [frame.f_code.co_filename for frame in frames if frame.f_code.co_name == "<module>"]


def _retain_reads(observation: Observation) -> None:
    observation._detect_writes()
    reads = [read for read in observation._reads.values() if read.kind != OUTPUT]
    for file, (module_globals, signature) in observation._module_states.items():
        if _get_state_signature(module_globals) != signature:
            retained = {read.path: read for read in reads if file in read.caller_files}
            _retained_reads.setdefault(file, {}).update(retained)


def _get_state_signature(module_globals: dict[str, Any]) -> list:
    """Return a value that changes when a global or class attribute is rebound, or a cache in one of them grows."""
    values = [value for name, value in module_globals.items() if not name.startswith("__")]
    classes = [value for value in values if type(value) is type and value.__module__ == module_globals.get("__name__")]
    values += [value for owner in classes for name, value in vars(owner).items() if not name.startswith("__")]
    return [(id(value), _count_entries(value)) for value in values]


def _count_entries(value: Any) -> int:
    if type(value) is type(_install_hooks):
        return value.cache_info().currsize
    return len(value) if issubclass(type(value), dict | list | set) else 0
