"""Formats reach the user's data only through feedline/files/."""

import ast
import subprocess
import sys
from collections.abc import Iterator

import pytest
from helpers import ROOT

# One writes the sample data, and the other reads a format's own code.
EXEMPT_FILES = {"sample_data.py", "registry.py"}
READERS = sorted(
    file
    for file in [*ROOT.glob("datasets/*.py"), *ROOT.glob("feedline/data/formats/**/*.py")]
    if file.name not in EXEMPT_FILES
)
# The methods of Path and the functions of os and os.path that ask the operating system.
QUERIES = {
    *("exists", "lexists", "is_dir", "is_file", "is_symlink", "isdir", "isfile", "islink"),
    *("stat", "lstat", "getsize", "getmtime", "access", "samefile"),
    *("resolve", "realpath", "readlink", "iterdir", "scandir", "listdir", "walk", "glob", "rglob"),
    *("open", "read_text", "read_bytes"),
}
MODULES = {"glob", "shutil", "mmap", "fileinput"}
# Functions of libraries that open a file when they are given a path.
LOADERS = {
    *("memmap", "load", "loadtxt", "genfromtxt", "fromfile", "load_file", "safe_open", "imread"),
    *("ParquetFile", "read_table", "read_csv", "read_parquet", "memory_map", "ZipFile", "GzipFile"),
}


def direct_accesses(code: str) -> list[str]:
    """Each piece of the code that touches the file system by itself."""
    return [ast.unparse(node) for node in reading_nodes(ast.parse(code)) if is_direct(node)]


def reading_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """All nodes but those of a sample writer."""
    if isinstance(node, ast.FunctionDef) and node.name == "write_sample":
        return
    yield node
    for child in ast.iter_child_nodes(node):
        yield from reading_nodes(child)


def is_direct(node: ast.AST) -> bool:
    if isinstance(node, ast.Attribute):
        return node.attr in QUERIES
    if isinstance(node, ast.Name):
        return node.id == "open"
    if isinstance(node, ast.Import):
        return any(alias.name in MODULES for alias in node.names)
    if isinstance(node, ast.ImportFrom):
        imports_a_query = any(alias.name in QUERIES for alias in node.names)
        is_ours = (node.module or "").startswith("feedline")
        return node.module in MODULES or (imports_a_query and not is_ours)
    if isinstance(node, ast.Call) and called_name(node) in LOADERS:
        return not node.args or not comes_from_files(node.args[0])
    return False


def called_name(call: ast.Call) -> str:
    return ast.unparse(call.func).rpartition(".")[2]


def comes_from_files(argument: ast.expr) -> bool:
    """Whether a library is handed a local path, bytes in memory, or a file that is open."""
    if isinstance(argument, ast.Call):
        return called_name(argument) in ("local_path", "path_or_file", "py_buffer", "BytesIO")
    return isinstance(argument, ast.Name) and argument.id == "file"


def test_no_reader_touches_the_file_system_itself():
    assert len(READERS) > 40
    accesses = {file: direct_accesses(file.read_text("utf-8")) for file in READERS}
    assert {file: pieces for file, pieces in accesses.items() if pieces} == {}


@pytest.mark.parametrize(
    "code",
    [
        "path.exists()",
        "filter(Path.is_dir, paths)",
        "path.stat().st_size",
        "root.resolve()",
        "open(path)",
        "path.open('rb')",
        "Image.open(path)",
        "os.scandir(folder)",
        "os.path.isfile(path)",
        "from os.path import isfile",
        "import glob",
        "folder.glob('*')",
        "np.memmap(path)",
        "np.load(file=path)",
        "pq.ParquetFile(str(path))",
        "def sources(config):\n    return load_file(config.path)",
    ],
)
def test_a_direct_access_is_noticed(code):
    assert direct_accesses(code)


@pytest.mark.parametrize(
    "code",
    [
        "from feedline.files.system import is_file\nis_file(path)",
        "np.memmap(local_path(path))",
        "with open_file(path) as file:\n    torch.load(file)",
        "def write_sample(folder):\n    (folder / 'a').open('w')",
    ],
)
def test_an_access_through_the_file_system_layer_is_allowed(code):
    assert direct_accesses(code) == []


def test_the_file_system_layer_imports_no_torch():
    modules = [f"feedline.files.{file.stem}" for file in ROOT.glob("feedline/files/[!_]*.py")]
    code = f"import sys, {', '.join(modules)}; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT).strip() == b"False"
