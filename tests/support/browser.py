"""A headless Chromium that can reach only what a test serves, and a server for a folder."""

import contextlib
import functools
import http.server
import threading

from playwright.sync_api import sync_playwright

from tests.support.programs import program

_FLAGS = (
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)
_TIMEOUT_MS = 180_000


class _Quiet(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def serve_folder(folder):
    """Gives its address, which ends in a slash."""
    handler = functools.partial(_Quiet, directory=str(folder))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


@contextlib.contextmanager
def open_page(*allowed, width=1400, height=900, **context_options):
    """Gives a Playwright page. Requests that start with none of `allowed` are blocked."""
    executable = program("chromium", "chromium-browser", "google-chrome", "chrome")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=_FLAGS)
        with contextlib.closing(browser):
            context = browser.new_context(
                viewport={"width": width, "height": height},
                service_workers="block",
                **context_options,
            )
            context.set_default_timeout(_TIMEOUT_MS)
            context.route(lambda url: not url.startswith(allowed), lambda route: route.abort())
            yield context.new_page()
