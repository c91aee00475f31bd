"""Draws show.svg from the real output of `freezelint show` on the demo.

Usage: python docs/images/draw_show.py
"""

import os
import re
import subprocess
import sys
from html import escape
from pathlib import Path

HERE = Path(__file__).resolve().parent
CELL, LINE, MARGIN = 8.4, 19, 18
TEXT = 'fill="#d5dae2"'
STYLES = {
    "1": 'fill="#ffffff" font-weight="bold"',
    "2": 'fill="#8b949e"',
    "32": 'fill="#56d364"',
    "33": 'fill="#e3b341"',
    "36": 'fill="#6cb6ff"',
}
STROKES = {"│": "M{x} {top}v{line}", "├": "M{x} {top}v{line}m0 -{half}h{reach}", "└": "M{x} {top}v{half}h{reach}"}


def shapes(row: int, line: str) -> list[str]:
    """Each word is placed on its own and the branches are strokes, so that any monospaced font lines up."""
    top, column, found = MARGIN + row * LINE, 0, []
    for style, text in re.findall(r"(?:\x1b\[([\d;]*)m)?([^\x1b]*)", line):
        for word in re.finditer(r"[│├└]|[^\s─]+", text):
            x = MARGIN + (column + word.start()) * CELL
            if word[0] in STROKES:
                path = STROKES[word[0]].format(x=f"{x + CELL / 2:.1f}", top=top, line=LINE, half=LINE / 2, reach=12)
                found.append(f'<path d="{path}" stroke="#59636e" fill="none"/>')
            else:
                found.append(f'<text x="{x:.1f}" y="{top + 14}" {STYLES.get(style, TEXT)}>{escape(word[0])}</text>')
        column += len(text)
    return found


def main() -> None:
    output = subprocess.run(
        [sys.executable, "-m", "freezelint", "show", "train.py", "--offline", "--python", sys.executable],
        cwd=HERE.parent.parent / "examples" / "demo",
        env={**os.environ, "FORCE_COLOR": "1", "NO_COLOR": "", "COLUMNS": "100", "PYTHONUTF8": "1"},
        stdout=subprocess.PIPE,
        encoding="utf-8",
        check=True,
    ).stdout
    lines = ["\x1b[2m$\x1b[0m freezelint show train.py", *output.splitlines()]
    columns = max(len(re.sub(r"\x1b\[[\d;]*m", "", line)) for line in lines)
    width, height = round(columns * CELL + 2 * MARGIN), len(lines) * LINE + 2 * MARGIN
    svg = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" height="{height}" '
        'font-family="Menlo, Consolas, \'DejaVu Sans Mono\', monospace" font-size="14">',
        '<rect width="100%" height="100%" rx="8" fill="#14181f"/>',
        *("".join(shapes(row, line)) for row, line in enumerate(lines)),
        "</svg>\n",
    ]
    (HERE / "show.svg").write_text("\n".join(svg), encoding="utf-8")


if __name__ == "__main__":
    main()
