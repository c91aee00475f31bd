"""What the import graph needs to know of a file, read with regular expressions since every file is visited."""

import ast
import os
import re
import warnings
from dataclasses import dataclass, field

from freezelint.files.source import UnreadableError, has_suffix, read_source
from freezelint.files.variables import Variables
from freezelint.records.codec import stored
from freezelint.scan.training import changes_training
from freezelint.scan.triggers import has_site_trigger

_IMPORT = re.compile(r"^([ \t]*)(?:from[ \t]+([\w.]+)[ \t]+)?import[ \t]+(\([^)]*\)|(?:\\\n|[^\n;#])+)", re.MULTILINE)
_MAIN = re.compile(r"^if\s.*__main__|^@\w+\.automain", re.MULTILINE)
_DYNAMIC = re.compile(
    r"import_module\(|__import__\(|instantiate\(|LightningCLI|spec_from_file_location|get_class\(|\blocate\(|hub\.load\(|run_module|run_path|\bexec\("
)
_DECLARING = re.compile(
    r"get_?logger|TypeVar|namedtuple|compile|Registry|register\w*|Path|join|dirname|abspath|get|getenv|filterwarnings|simplefilter|append|insert|basicConfig|setLevel|use|dict|list|set|tuple|frozenset|partial|OrderedDict|defaultdict|CN|CfgNode|_?\w*cfg|update|device|is_available|split|format|realpath|resolve|str|int|float|range|len|print|parse",
    re.IGNORECASE,
)


@stored
@dataclass
class Outline:
    imports: list[list[str]] = field(default_factory=list)
    """Each module, with its leading dots; the name taken from it, or nothing; and `top` outside any block."""
    has_main: bool = False
    has_trigger: bool = False
    imports_dynamically: bool = False
    edits_path: bool = False
    changes_training: bool = False


def read_outline(path: str) -> Outline:
    try:
        text = read_source(path).text
    except UnreadableError:
        return Outline()
    imports = []
    for indent, module, names in _IMPORT.findall(text):
        for entry in re.sub(r"#.*|[()\\]", " ", names).split(","):
            if words := entry.split():
                imports.append([module or words[0], words[0] if module else "", "" if indent else "top"])
    has_main = has_suffix(path, ".ipynb") or os.path.basename(path) == "__main__.py" or bool(_MAIN.search(text))
    return Outline(
        imports,
        has_main,
        has_site_trigger(text.encode(errors="replace")),
        bool(_DYNAMIC.search(text)),
        "sys.path" in text,
        changes_training(Variables(text)),
    )


def runs_at_top_level(path: str) -> bool:
    """Whether a file without a main guard does more than define things."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            module = ast.parse(read_source(path).text)
    except UnreadableError:
        return False
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return True
    statements = [
        node for node in module.body if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
    ]
    calls = (node.func for statement in statements for node in ast.walk(statement) if isinstance(node, ast.Call))
    return any(not _DECLARING.fullmatch(getattr(call, "attr", None) or getattr(call, "id", "")) for call in calls)
