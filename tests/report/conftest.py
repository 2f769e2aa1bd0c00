import itertools

import pytest

from tests.support.browser import open_page


@pytest.fixture(scope="module")
def browser_page():
    with open_page("file://") as page:
        page.set_default_timeout(30_000)
        yield page


@pytest.fixture
def show(browser_page, tmp_path):
    """Opens some HTML. The test fails if the page raises an error or asks for anything."""
    page, faults, numbers = browser_page, [], itertools.count()
    listeners = {
        "pageerror": lambda error: faults.append(error),
        "dialog": lambda dialog: (faults.append(dialog.message), dialog.dismiss()),
        "request": lambda request: request.is_navigation_request() or faults.append(request.url),
    }

    def open_html(html):
        file = tmp_path / f"page-{next(numbers)}.html"
        file.write_text(html, encoding="utf-8")
        page.goto(file.as_uri())
        return page

    page.emulate_media(color_scheme="light")
    for event, listener in listeners.items():
        page.on(event, listener)
    yield open_html
    for event, listener in listeners.items():
        page.remove_listener(event, listener)
    assert not faults
