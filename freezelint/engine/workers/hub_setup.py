"""The user's Hugging Face set-up, read from the variables and files that huggingface_hub reads."""

import os

MOST_CONFIG_BYTES = 20 * 2**20


def endpoint() -> str:
    return (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")


def is_offline() -> bool:
    return _is_on("HF_HUB_OFFLINE") or _is_on("TRANSFORMERS_OFFLINE")


def token(is_asked_for: bool = False) -> str:
    """`is_asked_for` is a script's `token=True`, which overrules the variable that keeps the token back."""
    if _is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN") and not is_asked_for:
        return ""
    given = os.environ.get("HF_TOKEN") or os.environ.get("HUGGING_FACE_HUB_TOKEN") or ""
    return cleaned_token(given) or cleaned_token(_read(_path("HF_TOKEN_PATH") or os.path.join(_home(), "token")))


def cleaned_token(text: str) -> str:
    return text.replace("\r", "").replace("\n", "").strip()


def cached_file(repository: str, filename: str, revision: str, cache: str) -> str:
    """The text of a file in the script's `cache_dir` or in the user's cache. Empty if there is none."""
    default = _path("HF_HUB_CACHE") or _path("HUGGINGFACE_HUB_CACHE") or os.path.join(_home(), "hub")
    for folder in filter(None, (cache, default)):
        model = os.path.join(folder, "models--" + repository.replace("/", "--"))
        if text := _read(model, "snapshots", _read(model, "refs", revision).strip() or revision, filename):
            return text
    return ""


def _is_on(variable: str) -> bool:
    return os.environ.get(variable, "").upper() in ("1", "ON", "YES", "TRUE")


def _path(variable: str) -> str:
    return os.path.expandvars(os.path.expanduser(os.environ.get(variable, "")))


def _home() -> str:
    return _path("HF_HOME") or os.path.join(_path("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "huggingface")


def _read(*parts: str) -> str:
    try:
        with open(os.path.join(*parts), encoding="utf-8-sig") as file:
            return file.read(MOST_CONFIG_BYTES)
    except (OSError, ValueError):
        return ""
