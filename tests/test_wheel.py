import os
import shutil
import subprocess
import sys
import zipfile

from support import REPOSITORY, TINY


def test_a_wheel_has_every_file_and_runs_from_any_directory(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for name in ("bench", "conf"):
        shutil.copytree(REPOSITORY / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(REPOSITORY / name, source)
    wanted = {
        str(file.relative_to(source)).replace("conf/", "bench/conf/", 1)
        for file in source.glob("*/**/*")
        if file.is_file()
    }

    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", source], check=True, capture_output=True
    )
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        assert wanted <= set(wheel.namelist())
        wheel.extractall(site)
    shutil.rmtree(source)

    def python(*arguments):
        options = {
            "cwd": tmp_path,
            "env": os.environ | {"PYTHONPATH": str(site)},
            "check": True,
            "capture_output": True,
            "text": True,
        }
        return subprocess.run([sys.executable, *arguments], **options).stdout

    assert python("-c", "from bench.shipped import CONF; print(CONF)").strip() == str(site / "bench" / "conf")
    python("-m", "bench", "run", *TINY, "rows=none", "columns=linf")
    assert (tmp_path / "results" / "runs" / "fashion-mnist" / "report" / "index.html").exists()
