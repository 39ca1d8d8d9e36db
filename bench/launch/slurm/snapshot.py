"""A frozen copy of the code and its input files, so that later edits do not change jobs that are already queued."""

import ast
import glob
import hashlib
import os
import re
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from bench.extensions.fingerprints import Fingerprint
from bench.extensions.imports import imported_files
from bench.extensions.inputs import list_strings, resolve_path
from bench.shipped import CONF, PACKAGE
from bench.store.files import write_whole
from bench.store.folder import SweepFolder

MAX_COPIED_BYTES = 5 * 2**20
MAX_COPIED_INPUTS = 1000
"""Larger or further input files are linked. A job checks their digests before it uses them."""


def snapshot(
    folder: SweepFolder, outside_modules: set[str], config_dirs: list[Path], fingerprints: list[Fingerprint]
) -> Path:
    """Return the directory to put first on PYTHONPATH."""
    modules = _find_user_modules(outside_modules, config_dirs, fingerprints)
    inputs = _find_inputs(modules, fingerprints)
    small_inputs = [name for name, file in inputs.items() if file.stat().st_size <= MAX_COPIED_BYTES]
    copies = _list_tree(PACKAGE, Path("bench")) | _list_tree(CONF, Path("bench/conf")) | modules
    copies |= {name: inputs[name] for name in small_inputs[:MAX_COPIED_INPUTS]}
    inputs |= _map_to_snapshot(modules, {file for module in modules.values() for file in _match_f_strings(module)})
    links = {name: file for name, file in inputs.items() if name not in copies}
    contents = {name: (file.read_bytes(), stat.S_IMODE(file.stat().st_mode)) for name, file in sorted(copies.items())}
    # A file in a directory that others cannot enter is private, whatever its own mode.
    directories = {directory for file in (*modules.values(), *inputs.values()) for directory in file.parents}
    directory_mode = 0o777 if all(directory.stat().st_mode & stat.S_IXOTH for directory in directories) else 0o700

    hasher = hashlib.sha256(f"{os.getuid()}\0{directory_mode}\0{sorted(links.items())}".encode(errors="replace"))
    for name, (content, mode) in contents.items():
        hasher.update(os.fsencode(f"{name}\0{mode}\0{len(content)}\0") + content)
    root = folder.code_snapshots / hasher.hexdigest()[:16]
    if not (root / "complete").exists():
        root.mkdir(directory_mode, parents=True, exist_ok=True)
        for name, (content, mode) in contents.items():
            write_whole(root / name, content, mode)
        for name, file in links.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                (root / name).symlink_to(file)
        write_whole(root / "complete", b"")
    return root


def _list_tree(source: Path, prefix: Path) -> dict[Path, Path]:
    files = (file for file in source.rglob("*") if file.is_file() and "__pycache__" not in file.parts)
    return {prefix / file.relative_to(source): file for file in files}


def _find_user_modules(targets: set[str], config_dirs: list[Path], fingerprints: list[Fingerprint]) -> dict[Path, Path]:
    """Return the user's modules that are loaded, named in a string or imported, by their paths in the snapshot."""
    packages = {target.partition(".")[0] for target in targets} - {"bench"}
    loaded = {}
    for name, module in list(sys.modules.items()):
        # Through __dict__, since some libraries' modules make up any attribute that they are asked for.
        file = Path(getattr(module, "__dict__", {}).get("__file__") or "")
        is_user_module = name.partition(".")[0] in packages or any(map(file.is_relative_to, config_dirs))
        if is_user_module and file.suffix == ".py" and not file.is_relative_to(PACKAGE):
            loaded[name] = file
    texts = [text for fingerprint in fingerprints for text in list_strings(fingerprint.settings)]
    texts += [
        text for file in loaded.values() if "site-packages" not in file.parts for text in _list_path_literals(file)
    ]
    loaded |= _find_named_submodules(texts, loaded)
    files = {}
    for name, file in (loaded | imported_files(loaded)).items():
        if "site-packages" not in file.parts:
            parts = name.split(".")
            package = Path(*(parts if file.stem == "__init__" else parts[:-1]))
            files[package / file.name] = file
            for directory, source in zip([package, *package.parents][:-1], file.parents, strict=False):
                if (source / "__init__.py").is_file():
                    files[directory / "__init__.py"] = source / "__init__.py"
    return files


def _find_named_submodules(texts: list[str], loaded: dict[str, Path]) -> dict[str, Path]:
    """A package in the snapshot hides the original, so a job could not import these from there."""
    submodules = {}
    for parts in (re.split("[.:]", text) for text in texts):
        if (package := loaded.get(parts[0])) and package.stem == "__init__" and all(map(str.isidentifier, parts)):
            for end in range(2, len(parts) + 1):
                path = package.parent.joinpath(*parts[1:end])
                for file in filter(os.path.isfile, (path.with_suffix(".py"), path / "__init__.py")):
                    submodules[".".join(parts[:end])] = file
    return submodules


def _find_inputs(modules: dict[Path, Path], fingerprints: list[Fingerprint]) -> dict[Path, Path]:
    """Return the files that a job may find relative to a module's `__file__`, by their paths in the snapshot.

    These are the files read during planning, and those that a setting or a string in the source names.
    """
    files = {Path(file.path) for fingerprint in fingerprints for file in fingerprint.inputs.list_files()}
    for fingerprint in fingerprints:
        files.update(_list_named_files(list_strings(fingerprint.settings), fingerprint.code_directory))
    for module in modules.values():
        files.update(_list_named_files(_list_path_literals(module), module.parent))
    return _map_to_snapshot(modules, files)


def _map_to_snapshot(modules: dict[Path, Path], files: set[Path]) -> dict[Path, Path]:
    import_roots = sorted({file.parents[len(name.parts) - 1] for name, file in modules.items()})
    inputs = {file.relative_to(root): file for root in import_roots for file in sorted(files) if root in file.parents}
    return {name: file for name, file in inputs.items() if name not in modules}


def _list_named_files(texts: list[str], directory: Path) -> Iterator[Path]:
    return (path for text in texts if os.path.isfile(path := resolve_path(text, directory)))  # noqa: PTH113  # It never raises.


def _list_path_literals(module: Path) -> list[str]:
    """Return the string constants of `module`, and those that it joins with `/` or in one call."""
    literals = []
    for node in _list_nodes(module):
        if isinstance(node, ast.Constant | ast.BinOp | ast.Call):
            constants = [child for child in ast.walk(node) if isinstance(child, ast.Constant)]
            constants.sort(key=lambda constant: (constant.lineno, constant.col_offset))
            literals.append("/".join(constant.value for constant in constants if isinstance(constant.value, str)))
    return literals


def _match_f_strings(module: Path) -> Iterator[Path]:
    """Return the files beside `module` that an f-string with a file extension could name. They are only linked."""
    for node in _list_nodes(module):
        if isinstance(node, ast.JoinedStr):
            parts = (glob.escape(str(part.value)) if isinstance(part, ast.Constant) else "*" for part in node.values)
            if re.fullmatch(r"[\w*][\w*./=-]*\.\w+", pattern := "".join(parts)):
                paths = (resolve_path(name, module.parent) for name in glob.iglob(pattern, root_dir=module.parent))  # noqa: PTH207  # It skips hidden files.
                yield from filter(Path.is_file, paths)


def _list_nodes(module: Path) -> list[ast.AST]:
    with suppress(SyntaxError):
        return list(ast.walk(ast.parse(module.read_bytes())))
    return []
