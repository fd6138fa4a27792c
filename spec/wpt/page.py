"""One file of tests with one of its variants, as a browser would open it, run in QuickJS."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qs

from mlgraph.ops.declare import OPERATORS
from mlgraph.spelling import camel
from spec.wpt.bridge import Bridge

_HERE = Path(__file__).parent
_META = re.compile(r"^// META: *(\w+)=(.*?)\s*$", re.MULTILINE)
# Variants also name a kind of device, which today's specification has no way to choose.
_OTHER_DEVICES = re.compile(r"\b[cn]pu\b")

# The name under which a failure outside any test is reported.
WHOLE_FILE = "the whole file"


class Page(NamedTuple):
    checkout: Path
    path: Path
    query: str

    @property
    def file(self) -> str:
        """Such as conformance_tests/abs."""
        relative = self.path.relative_to(self.checkout / "webnn")
        return (relative.parent / relative.name.partition(".")[0]).as_posix()

    @property
    def title(self) -> str:
        """The file, and the operator if a variant chooses one."""
        return " ".join([self.file, *parse_qs(self.query.removeprefix("?")).get("op", ())])


class Result(NamedTuple):
    name: str
    # None if the test passed.
    complaint: str | None


def pages(checkout: Path) -> list[Page]:
    paths = sorted(path for kind in ("any", "window") for path in (checkout / "webnn").rglob(f"*.{kind}.js"))
    every = [Page(checkout, path, query) for path in paths for query in _meta(path, "variant") or [""]]
    return [page for page in every if not _OTHER_DEVICES.search(page.query)]


def run_page(accelerated: bool, page: Page) -> list[Result]:
    import quickjs

    engine, bridge = quickjs.Context(), Bridge(accelerated)
    results: list[Result] = []
    endings: list[str | None] = []
    host = {
        **{name: getattr(bridge, name) for name in ("call", "store", "take", "release")},
        "operators": lambda: json.dumps([camel(name) for name in OPERATORS]),
        "query": lambda: page.query,
        "report": lambda name, passed, message: results.append(Result(name, None if passed else message)),
        "finish": lambda is_fine, message: endings.append(None if is_fine else message),
    }
    engine.eval("globalThis.host = {}")
    for name, function in host.items():
        engine.add_callable("added", function)
        engine.eval(f"host.{name} = added; delete globalThis.added")
    try:
        for script in _scripts(page):
            engine.eval(script.read_text(encoding="utf-8"))
        while not endings:
            if not engine.execute_pending_job() and not engine.eval("runTask()"):
                endings.append("a test waits for something that never happens")
    except (quickjs.JSException, OSError) as error:
        endings.append(" ".join(str(error).split()))
    finally:
        bridge.close()
    return results if endings[0] is None else [*results, Result(WHOLE_FILE, endings[0])]


def _scripts(page: Page) -> list[Path]:
    named = _meta(page.path, "script")
    return [
        _HERE / "window.js",
        _HERE / "webnn.js",
        page.checkout / "resources" / "testharness.js",
        _HERE / "report.js",
        *(page.checkout / name[1:] if name.startswith("/") else page.path.parent / name for name in named),
        page.path,
    ]


def _meta(path: Path, key: str) -> list[str]:
    return [value for name, value in _META.findall(path.read_text(encoding="utf-8")) if name == key]
