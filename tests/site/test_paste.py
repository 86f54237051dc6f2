"""The page on which a visitor pastes a backward pass."""

import pytest


@pytest.fixture(scope="module")
def example(page, address):
    page.goto(f"{address}paste.html")
    return page.input_value("#code")


def report_on(page, code):
    page.fill("#code", code)
    page.click("#run")
    page.wait_for_selector("#run:enabled")
    assert page.inner_text("#status") == ""
    return page.inner_text("#report")


def test_the_example_gets_its_wrong_line_and_is_right_once_mended(page, example):
    line = example.split("\n").index("        dh_next = da @ u") + 1
    assert f"line {line}, first at step 4" in report_on(page, example)
    assert page.inner_text("#report .marked").split() == [">", str(line), "dh_next", "=", "da", "@", "u"]
    assert page.inner_text("#numbers .marked") == str(line)

    report_on(page, example.replace("da @ u", "da @ u.T"))
    assert page.locator("#report .good").count() == 1 and page.locator("#paste .marked").count() == 0


def test_a_visitors_text_stays_text(page, example):
    markup = "<img src=x onerror=alert(1)> $x$"
    code = example.replace("da @ u", f"da @ u  # {markup}") + f"\nprint('{markup}')\nraise ValueError('{markup}')"
    report = report_on(page, code)
    assert f"da @ u  # {markup}" in report and f"ValueError: {markup}" in report and report.rstrip().endswith(markup)
    assert page.locator("#report img, #report mjx-container").count() == 0


@pytest.mark.parametrize(
    ("code", "advice"),
    [("", "never called"), ("x = 1\ndef f(:", "line 2"), ("import torch", "torch"), ("input()", "stopped with an")],
)
def test_code_that_cannot_be_checked_is_told_why(page, example, code, advice):
    assert advice in report_on(page, code)


def test_a_package_that_the_code_imports_is_fetched(page, example):
    assert "The code printed this:\n\n3.14159" in report_on(page, "import mpmath\nprint(mpmath.pi)")


def test_an_endless_loop_can_be_stopped_and_the_page_goes_on(page, example):
    page.fill("#code", "while True: pass")
    page.click("#run")
    page.get_by_text("Running…").wait_for()
    page.click("#stop")
    assert page.inner_text("#status") == "Stopped."
    assert "a transpose is missing" in report_on(page, example)
