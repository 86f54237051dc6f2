import re

import pytest

from tests.docs import PAGES, program, run


@pytest.mark.parametrize("page", [page for page in PAGES if program(page)], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path):
    done = run(program(page), tmp_path)
    assert done.returncode == 0, done.stderr


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    prose = {page: re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL) for page in PAGES}
    links = {page: re.findall(r"\]\(([^)#:]+)[)#]", prose[page]) for page in PAGES}
    assert [(page.name, link) for page in PAGES for link in links[page] if not (page.parent / link).exists()] == []
    assert {f"docs/{page.name}" for page in PAGES[1:]} <= set(links[PAGES[0]])
