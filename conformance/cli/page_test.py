"""The HTML report, in headless Chromium."""

import json
import shutil
import sys
import unittest

from cli_test import CPU, DOUBLE, OUT_OF_SCOPE, WRONG, Base

try:
    from playwright.sync_api import expect, sync_playwright
except ImportError:
    sync_playwright = None

CHROMIUM = shutil.which("chromium")
HOSTILE = "<img src=x onerror=alert(1)><!--<script>"


class Page(Base):
    def open(self, name):
        playwright = sync_playwright().start()
        self.addCleanup(playwright.stop)
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page()
        trouble = []
        page.on("pageerror", trouble.append)
        page.on("dialog", trouble.append)
        page.on("request", lambda request: request.url.endswith(name) or trouble.append(request))
        self.addCleanup(lambda: self.assertEqual(trouble, []))
        page.goto((self.folder / name).as_uri())
        return page

    def small_report(self):
        self.write(f"cases/{HOSTILE}.json", {**WRONG, "doc": "</script>" + HOSTILE})
        self.write("cases/ok.json", DOUBLE)
        self.write("cases/random.json", OUT_OF_SCOPE)
        words = ["cases", "--backend=reference", *CPU, "--matrix=defaults", "--html=page.html"]
        return self.check(*words, status=1)

    def test_a_failure_shows_its_pictures_and_command_and_names_stay_text(self):
        failure = self.small_report()["results"][0]
        page = self.open("page.html")
        expect(page.locator("h1")).to_have_text("Lockstep FAIL: 2 pass, 2 fail, 2 unsupported")
        shown = page.locator("#cells details[open]")
        expect(shown).to_contain_text("</script>" + HOSTILE)
        expect(shown.locator(".command")).to_have_text(failure["repro"])
        for picture in ["0: 2, ≤0.1: 0", "1 of 3 blocks hold wrong elements", "input x, Add y"]:
            expect(shown.get_by_role("img", name=picture)).to_be_visible()
        self.assertEqual(page.locator("img").count(), 0)

    def test_it_works_by_keyboard_and_without_colour(self):
        self.small_report()
        page = self.open("page.html")
        squares = page.locator("#matrix tr td:last-child button")
        expect(squares).to_have_text(["✗ 1/3", "✗ 1/1", "✓ 1", "– 1"])
        for key in ["Tab"] * 7 + ["ArrowRight", "ArrowDown", "ArrowDown", "Enter", "Tab", "Enter"]:
            page.keyboard.press(key)
        expect(page.locator("#count")).to_contain_text("1 of ok on cpu")
        expect(page.locator("#cells .command")).to_contain_text("ok.json")
        page.select_option("#verdict", "unsupported")
        expect(page.locator("#count")).to_contain_text("2 match")
        page.fill("#text", "OK")
        expect(page.locator("#count")).to_contain_text("0 match")
        page.get_by_role("button", name="Clear").press("Enter")
        expect(page.locator("#count")).to_contain_text("6 match")

    def test_200000_cells_make_a_small_document(self):
        report = self.small_report()
        failing, _, passing = report["results"][:3]
        report["results"] = [
            {
                **(failing if i % 10 == 0 else passing),
                "case": f"case{i // 100}",
                "device": f"virtual:sm_{i % 7}",
                "set_flags": {"n": i % 100},
            }
            for i in range(200_000)
        ]
        report["summary"].update({"pass": 180_000, "fail": 20_000, "unsupported": 0})
        self.write("large.json", json.dumps(report))
        self.lockstep("merge", "large.json", "--html=large.html", status=1)
        page = self.open("large.html")
        expect(page.locator("#count")).to_contain_text("200000 match")
        self.assertLess(page.locator("*").count(), 2000)
        opened = page.evaluate("performance.timing.loadEventEnd - performance.timeOrigin")
        print(f"opened in {opened:.0f} ms")


if __name__ == "__main__":
    if CHROMIUM is None or sync_playwright is None:
        print("These tests need Debian's chromium and Python's playwright.")
        sys.exit(77)
    unittest.main()
