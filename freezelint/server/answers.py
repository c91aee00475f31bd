"""What the views of the projects say about one document, in the protocol's types."""

from lsprotocol import types

from freezelint.credentials import without_credentials
from freezelint.records.findings import Diagnostic
from freezelint.report.places import printable
from freezelint.server.completion import proposals
from freezelint.server.documents import Document
from freezelint.server.quick_fixes import quick_fixes
from freezelint.server.selection import hover_text
from freezelint.server.view import View

_SEVERITIES = {
    "error": types.DiagnosticSeverity.Error,
    "warning": types.DiagnosticSeverity.Warning,
    "note": types.DiagnosticSeverity.Information,
}


def diagnostic(view: View, document: Document, found: Diagnostic) -> types.Diagnostic:
    return types.Diagnostic(
        document.range(*document.text.offsets(found.location.span)),
        "\n".join(printable(view.text(line)) for line in (found.message, *found.notes)),
        severity=_SEVERITIES[found.severity],
        code=found.code,
        source="freezelint",
    )


def hover(views: list[View], document: Document, position: types.Position, is_markdown: bool) -> types.Hover | None:
    offset = document.offset(position)
    for view in views:
        here = [each for each in view.patterns(document.text.path) if each.start <= offset < each.end]
        if here:
            text = hover_text([found for each in here for found in each.selections], view.text, is_markdown)
            kind = types.MarkupKind.Markdown if is_markdown else types.MarkupKind.PlainText
            return types.Hover(types.MarkupContent(kind, text), document.range(here[0].start, here[0].end))
    return None


def inlay_hints(views: list[View], document: Document, within: types.Range) -> list[types.InlayHint]:
    start, end = document.offset(within.start), document.offset(within.end)
    labels: dict[int, list[str]] = {}
    for view in views:
        for pattern in view.patterns(document.text.path):
            # A miss has its diagnostic.
            if start <= pattern.end <= end and pattern.selections[0].hits:
                labels.setdefault(pattern.end, []).append(printable(view.text(pattern.selections[0].hint)))
    # A template such as f"layers.{index}." stands for many patterns, which the hover tells apart.
    return [
        types.InlayHint(document.position(offset), found[0], padding_left=True)
        for offset, found in sorted(labels.items())
        if len(set(found)) == 1
    ]


def completions(views: list[View], document: Document, position: types.Position) -> types.CompletionList:
    offset = document.offset(position)
    items = [
        types.CompletionItem(
            each.label,
            kind=types.CompletionItemKind.Value,
            detail=printable(each.detail) or None,
            sort_text=f"{number:03}",
            # It fits what is typed, though it may put a wildcard before that.
            filter_text=document.text.content[each.start : offset] + each.text,
            text_edit=document.edit(each.start, each.end, each.text),
        )
        for number, each in enumerate(proposals(views, document.text, offset))
        if without_credentials(each.label) == each.label
    ]
    # The next character may lead to other names, and the next check to a new site.
    return types.CompletionList(is_incomplete=True, items=items)


def code_actions(views: list[View], document: Document, within: types.Range) -> list[types.CodeAction]:
    first, last = within.start.line + 1, within.end.line + 1
    return [
        types.CodeAction(
            printable(view.text(fix.title)),
            kind=types.CodeActionKind.QuickFix,
            diagnostics=[diagnostic(view, document, found)],
            is_preferred=fix.is_preferred,
            edit=types.WorkspaceEdit(changes={document.uri: [document.edit(fix.start, fix.end, fix.text)]}),
        )
        for view in views
        for found in view.diagnostics
        if found.location.path == document.text.path
        and found.location.span.line <= last
        and first <= found.location.span.end_line
        for fix in quick_fixes(view, found, document.text)
    ]
