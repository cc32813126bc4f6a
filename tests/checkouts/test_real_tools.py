"""Real package managers, with default settings and only local packages.

A long run has the slow ones too, and a sidebranch that is installed from a wheel.
"""

import io
import json
import os
import subprocess
import sys
import tarfile
import zipfile
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest

from tests.support.servers import serving
from tests.support.tools import IS_LONG, PACKAGES, ROOT, TOOLS, path_with_node, require
from tests.support.world import SIDEBRANCH

INSTALLER_ENV = dict(os.environ)  # it says where packages come from
RUSTUP_HOME = os.environ.get("RUSTUP_HOME") or str(Path.home() / ".rustup")
OURS = (".local/state/sidebranch", "sidebranch-worktrees", "app")


def uv(*arguments, **variables):
    argv = [sys.executable, "-m", "uv", *arguments, "--quiet", "--python", sys.executable]
    subprocess.run(argv, env=INSTALLER_ENV | variables, check=True)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    uv("build", "--wheel", "--out-dir", folder := tmp_path_factory.mktemp("wheel"), ROOT)
    return next(folder.glob("*.whl"))


class User:
    def __init__(self, world, sidebranch):
        self.world, self.home, self.sidebranch = world, world.home, sidebranch

    def files(self):
        found = {}
        for path in self.home.rglob("*"):
            name = str(path.relative_to(self.home))
            is_ours = any(name.startswith(each) or each.startswith(name) for each in OURS)
            if not (is_ours or "__pycache__" in name):
                found[name] = path.lstat().st_mtime_ns if path.is_file() else None
        return found

    def run(self, script, confinement="bubblewrap"):
        """The last line that the job prints."""
        before = self.files()
        argv = [self.sidebranch, "run", "--agent", "shell", "--json", f"set -e\n{script}"]
        result = subprocess.run(argv, cwd=self.world.repo, capture_output=True, encoding="utf-8")
        job = json.loads(result.stdout)["job"]
        assert (job["status"], job["confinement"]) == ("completed", confinement), job
        assert confinement == "none" or (self.files(), job["warnings"]) == (before, [])
        return job["summary"].splitlines()[-1]


@pytest.fixture
def user(request, empty_world, monkeypatch):
    require("bwrap")
    world, sidebranch = empty_world, SIDEBRANCH
    world.repo = world.make_repo(world.home / "app")
    monkeypatch.delenv("SIDEBRANCH_HOME")
    world.config.unlink()
    programs = world.home / ".local/bin"
    folders = (programs, Path(sys.executable).parent, PACKAGES / ".bin", TOOLS / "long/bin")
    monkeypatch.setenv("PATH", os.pathsep.join([*map(str, folders), path_with_node()]))
    if IS_LONG:
        uv(
            *("tool", "install", "--constraints", ROOT / "constraints.txt"),
            request.getfixturevalue("wheel"),
            UV_TOOL_DIR=str(world.home / ".local/share/uv/tools"),
            UV_TOOL_BIN_DIR=str(programs),
        )
        sidebranch = programs / "sidebranch"
    return User(world, sidebranch)


def python_package(user):
    (user.home / ".cache").mkdir(exist_ok=True)
    files = {
        "hello.py": "def main():\n    print('hello')\n",
        "hello-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: hello\nVersion: 1\n",
        "hello-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "hello-1.dist-info/entry_points.txt": "[console_scripts]\nhello = hello:main\n",
        "hello-1.dist-info/RECORD": "",
    }
    with zipfile.ZipFile(path := user.home / ".cache/hello-1-py3-none-any.whl", "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return path


def uvx(user, monkeypatch):
    package = python_package(user)
    script = f"export UV_OFFLINE=1; echo $(uvx --from {package} hello)"
    assert user.run(f"{script} $(uv tool install -q {package} && hello)") == "hello hello"
    user.world.configure()
    install = f"uv venv -q $TMPDIR/v; uv pip install -q --offline -p $TMPDIR/v {package}"
    assert user.run(f"{install}; stat -c %h $TMPDIR/v/lib/*/*/hello.py", "none") == "1"


def pipx(user, monkeypatch):
    require("pipx")
    package = python_package(user)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("UV_OFFLINE", "1")
    assert user.run(f"pipx run --spec {package} hello") == "hello"
    for _ in range(2):  # the second job has none of the first's, and is not confused by that
        assert (
            user.run(f"if command -v hello; then false; fi; pipx install {package}; hello")
            == "hello"
        )


def pnpm(user, monkeypatch):
    require("pnpm")
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        files = {"package.json": b'{"name":"hello","version":"1.0.0"}', "index.js": b"exports.a=7"}
        for name, content in files.items():
            (entry := tarfile.TarInfo(f"package/{name}")).size = len(content)
            archive.addfile(entry, io.BytesIO(content))

    class Registry(BaseHTTPRequestHandler):
        def do_GET(self):
            address = f"http://{self.headers['Host']}/hello/-/hello-1.0.0.tgz"
            version = {"name": "hello", "version": "1.0.0", "dist": {"tarball": address}}
            listing = {"name": "hello", "dist-tags": {"latest": "1.0.0"}}
            listing |= {"versions": {"1.0.0": version}, "time": {"1.0.0": "2020-01-01T00:00:00Z"}}
            is_archive = self.path.endswith(".tgz")
            body = packed.getvalue() if is_archive else json.dumps(listing).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    files = {"package.json": '{"dependencies": {"hello": "1.0.0"}}', ".gitignore": "node_modules"}
    user.world.commit({**files, "pnpm-workspace.yaml": "packages: []\nupdateNotifier: false\n"})
    script = (
        "pnpm install; test ! -e .pnpm-store; rm pnpm-lock.yaml;"
        "echo $(node -p 'require(\"hello\").a') $(stat -c %h node_modules/hello/index.js)"
    )
    with serving(Registry) as port:
        user.world.write({".npmrc": f"registry=http://127.0.0.1:{port}/\n"}, user.home)
        assert user.run(script) == "7 1"
        user.world.configure()
        assert user.run(script, "none") == "7 1"


def older_pnpm(user, monkeypatch):
    monkeypatch.setenv("PATH", str(TOOLS / "long/node_modules/.bin"), prepend=os.pathsep)
    assert user.run("pnpm --version").startswith("10.")
    pnpm(user, monkeypatch)


def cargo(user, monkeypatch):
    require("cargo")
    monkeypatch.setenv("RUSTUP_HOME", RUSTUP_HOME)
    world, manifest = user.world, '[package]\nname = "{}"\nversion = "1.0.0"\nedition = "2021"\n'
    library = world.make_repo(user.home / "library")
    files = {"Cargo.toml": manifest.format("hello"), "src/lib.rs": "pub const A: u8 = 7;"}
    world.commit(files, cwd=library)
    needs = f'[dependencies]\nhello = {{ git = "{library.as_uri()}" }}\n'
    world.commit(
        {
            "Cargo.toml": manifest.format("app") + needs,
            "src/main.rs": 'fn main() { println!("{}", hello::A); }',
            ".gitignore": "target\nCargo.lock\n",
        }
    )
    assert user.run("cargo fetch; cargo run -q --offline; rm -r target Cargo.lock") == "7"


def maven(user, monkeypatch):
    require("mvn")
    monkeypatch.setenv("MAVEN_OPTS", f"-Duser.home={user.home}")  # Java asks passwd, not HOME

    def named(group, name, version):
        parts = {"groupId": group, "artifactId": name, "version": version}
        return "".join(f"<{tag}>{text}</{tag}>" for tag, text in parts.items())

    def pom(text):
        return f"<project><modelVersion>4.0.0</modelVersion>{text}</project>"

    remote, extension = user.home / "remote", ("test", "hello", "1")
    for group, name, version in (extension, ("org.codehaus.plexus", "plexus-utils", "1.1")):
        stem = remote.joinpath(*group.split("."), name, version, f"{name}-{version}")
        user.world.write({f"{stem}.pom": pom(named(group, name, version))})
        with zipfile.ZipFile(f"{stem}.jar", "w") as jar:
            jar.writestr("META-INF/MANIFEST.MF", "Manifest-Version: 1.0\n")
    mirror = f"<mirror><id>m</id><mirrorOf>*</mirrorOf><url>{remote.as_uri()}</url></mirror>"
    settings = f"<settings><mirrors>{mirror}</mirrors></settings>"
    user.world.write({".m2/settings.xml": settings}, user.home)
    build = f"<build><extensions><extension>{named(*extension)}</extension></extensions></build>"
    user.world.commit({"pom.xml": pom(named("test", "app", "1") + build)})
    script = (
        "mvn -B -q validate; mvn -B -q --offline validate; ls ~/.m2/repository/test/hello/1/*.jar"
    )
    assert user.run(script).endswith("hello-1.jar")


def playwright(user, monkeypatch):
    """The user's browser is the system's, where Playwright would have installed its own."""
    start = "from playwright.sync_api import sync_playwright; p = sync_playwright().start()"
    argv = [sys.executable, "-c", f"{start}; print(p.chromium.executable_path); p.stop()"]
    browser = Path(subprocess.check_output(argv, encoding="utf-8").strip())
    assert browser.is_relative_to(user.home / ".cache/ms-playwright")
    browser.parent.mkdir(parents=True)
    browser.symlink_to(require("chromium"))
    steps = (
        f"{start}; page = p.chromium.launch(channel='chromium').new_page();"
        "page.set_content('<p>hello'); print(page.inner_text('p')); p.stop()"
    )
    assert user.run(f'{sys.executable} -c "{steps}"') == "hello"


@pytest.mark.parametrize(
    "tool", [uvx, pnpm, *[pipx, older_pnpm, cargo, maven, playwright] * IS_LONG]
)
def test_it_works_and_the_home_stays_as_it_was(user, monkeypatch, tool):
    tool(user, monkeypatch)
