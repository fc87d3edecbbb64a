"""The crates, from their packages and from a git URL."""

import json
import os
import platform
import shutil
import tarfile
import tomllib
from pathlib import Path

import pytest
from user import CLONE, DIST, examples, run, shell, the

README = [it for it in examples("rust") if it.place.startswith("README")]
PUBLISHED = {"lastcall-capi", "lastcall-check", "lastcall-gpu", "lastcall-protect", "lastcall-shutdown"}
FIXTURES = Path(os.environ["RELEASE_FIXTURES"])


@pytest.fixture(scope="module")
def crates(tmp_path_factory):
    """Each unpacked crate's folder, by its name."""
    folder = tmp_path_factory.mktemp("crates")
    for crate in DIST.glob("*.crate"):
        with tarfile.open(crate) as file:
            file.extractall(folder, filter="data")
    return {crate.name.rpartition("-")[0]: crate for crate in folder.iterdir()}


def project(folder, programs, rest=""):
    """A new package with these programs. It starts from our lock file, so that compiled dependencies are shared."""
    (folder / "src/bin").mkdir(parents=True)
    (folder / "Cargo.toml").write_text(f'[package]\nname = "user"\nedition = "2024"\n[dependencies]\n{rest}\n')
    shutil.copy(CLONE / "Cargo.lock", folder)
    for number, program in enumerate(programs):
        (folder / f"src/bin/example{number}.rs").write_text(program.code)


def run_all(folder, env=None):
    for source in (folder / "src/bin").iterdir():
        ended = run("cargo", "run", "--quiet", "--release", "--bin", source.stem, cwd=folder, env=env)
        assert not ended.stderr


def test_crates_follow_the_registrys_rules_and_never_name_the_other_lastcall(crates):
    assert set(crates) == PUBLISHED
    assert all(crate.stat().st_size < 10_000_000 for crate in DIST.glob("*.crate"))
    for folder in crates.values():
        package = tomllib.loads((folder / "Cargo.toml").read_text())["package"]
        assert package["description"] and package["license"] and len(package["keywords"]) <= 5
        assert (folder / "LICENSE-MIT").read_text() == (CLONE / "LICENSE-MIT").read_text()
        assert (folder / package["readme"]).exists()
        metadata = json.loads(run("cargo", "metadata", "--no-deps", "--format-version=1", cwd=folder).stdout)
        ours = {it["name"] for it in the(metadata["packages"])["dependencies"] if it["name"].startswith("lastcall")}
        assert ours <= PUBLISHED


def test_readme_runs_from_the_packages(crates, tmp_path):
    patches = "".join(f'{name} = {{ path = "{crates[name]}" }}\n' for name in ("lastcall-protect", "lastcall-shutdown"))
    library = f'lastcall-gpu = {{ path = "{crates["lastcall-gpu"]}", features = ["protect"] }}'
    project(tmp_path, README, f"{library}\n[patch.crates-io]\n{patches}")
    run_all(tmp_path)


@pytest.mark.examples("sh", "cargo add")
def test_manual_runs_from_a_git_url(example, tmp_path):
    # The examples that open CUDA by name get the tests' stand-in for it.
    cudarc = tomllib.loads((CLONE / "Cargo.toml").read_text())["workspace"]["dependencies"]["cudarc"]
    features = f'version = "{cudarc["version"]}", default-features = false, features = {cudarc["features"]}'
    project(tmp_path, examples("rust"), f"cudarc = {{ {features} }}")
    shell(example, cwd=tmp_path)
    run_all(tmp_path, {"LD_LIBRARY_PATH": FIXTURES / "standin"})


def test_no_build_script_of_a_dependent_asks_for_a_cuda_toolkit(tmp_path):
    libraries = [f'{name} = {{ git = "{CLONE.as_uri()}" }}' for name in PUBLISHED]
    project(tmp_path, README, "\n".join(libraries))
    metadata = [
        "cargo",
        "metadata",
        "--format-version=1",
        "--filter-platform",
        f"{platform.machine()}-unknown-linux-gnu",
    ]
    targets = [
        it for package in json.loads(run(*metadata, cwd=tmp_path).stdout)["packages"] for it in package["targets"]
    ]
    scripts = [Path(it["src_path"]) for it in targets if it["kind"] == ["custom-build"]]
    assert scripts and [it for it in scripts if "nvcc" in it.read_text()] == []
