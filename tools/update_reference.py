#!/usr/bin/env python3
"""Rewrites docs/reference.md and tests/public_api.txt from the code."""

from reference import api, page

if __name__ == "__main__":
    current = api.text()
    if api.FILE.exists():
        for promise in api.broken_promises(api.FILE.read_text(encoding="utf-8"), current):
            print(f"broken: {promise}")
    for path, text in ((api.FILE, current), (page.FILE, page.text())):
        path.write_text(text, encoding="utf-8")
        print(f"wrote {path}")
