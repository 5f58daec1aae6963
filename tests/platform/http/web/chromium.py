"""A Chromium that contacts nothing by itself, and draws WebGL without a GPU."""

from contextlib import contextmanager

from playwright.sync_api import sync_playwright

QUIET = ["disable-quic", "no-first-run", "disable-background-networking", "disable-component-update", "disable-sync"]


@contextmanager
def launched(path):
    flags = [f"--{flag}" for flag in (*QUIET, "disable-gpu", "enable-unsafe-swiftshader")]
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path, args=flags) as started:
        yield started
