"""Pages that a notebook shows inline."""

import html
from dataclasses import dataclass, field
from pathlib import Path

from starmoe import _core
from starmoe._commands import StrPath


def framed(page: str, height: int) -> str:
    """A frame keeps the page's style out of the notebook's. Its corner can be dragged."""
    return (
        f'<div style="height:{height}px;resize:vertical;overflow:hidden">'
        f'<iframe sandbox="allow-scripts allow-downloads" srcdoc="{html.escape(page)}" '
        'style="width:100%;height:100%;border:0"></iframe></div>'
    )


@dataclass(frozen=True)
class Report:
    page: str = field(repr=False)

    def _repr_html_(self) -> str:
        return framed(self.page, 700)


def report(*folders: StrPath) -> Report:
    """One page of runs, studies and probes, as `starmoe report` makes it."""
    return Report(_core.report_page([Path(folder) for folder in folders]))
