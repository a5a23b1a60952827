"""A model's JSON files from the Hugging Face Hub. Its client is slow to import, so import this only when needed."""

import re
from pathlib import Path

import huggingface_hub
from huggingface_hub import errors

from infer.plugin import LoadError
from infer.plugins.huggingface.files import CONFIG, OLDER_BLOCKS, PARAMS, QUANTIZATION, Files, read_json

_USE_A_FILE = "or download its config.json and name that file instead"
_REVISIONS = "name a branch, a tag or a commit"
_QUANTIZED_NAME = re.compile(r"^nvidia/|fp[48]|int[48]|w[48]a|awq|modelopt", re.IGNORECASE)
_OLDER_NAME = re.compile(r"gptq|awq", re.IGNORECASE)


def fetch(repo: str, revision: str | None = None) -> Files:
    if revision is not None and (not re.fullmatch(r"\w[\w./-]{0,200}", revision) or ".." in revision):
        raise LoadError(f"{revision[:80]!r} is not a revision", _REVISIONS)  # The client makes a path of it.
    file = _download(repo, CONFIG, revision) or _download(repo, PARAMS, revision)
    if file is None:
        advice = "check its name: it must be the repository of a model that transformers reads"
        raise LoadError(f"the repository {repo!r} has no {CONFIG}{f' at {revision!r}' if revision else ''}", advice)
    config = read_json(file)
    # Every other repository would pay for two more requests, and could not be read offline without them.
    if not config.get("quantization_config") and _OLDER_NAME.search(repo):
        older = next(filter(None, (_download(repo, name, revision) for name in OLDER_BLOCKS)), None)
        config |= {"quantization_config": read_json(older)} if older else {}
    # An FP4 conversion of an FP8 checkpoint may keep the original's `quantization_config`.
    is_settled = config.get("quantization_config") and not re.search(r"^nvidia/.*fp4", repo, re.IGNORECASE)
    sibling = None if is_settled else _download(repo, QUANTIZATION, revision)
    page = f"https://huggingface.co/{repo}" + (f"/tree/{revision}" if revision else "")
    return Files(config, read_json(sibling) if sibling else None, source=page)


def _download(repo: str, name: str, revision: str | None) -> Path | None:
    """The file's place in the Hub's cache, or None if the repository has no such file."""
    try:
        return Path(huggingface_hub.hf_hub_download(repo, name, revision=revision))
    except errors.RevisionNotFoundError as error:
        raise LoadError(f"the repository {repo!r} has no revision {revision!r}", _REVISIONS) from error
    except errors.HFValidationError as error:
        raise LoadError(f"{repo!r} is not the name of a repository", 'write it as "org/name"') from error
    except errors.GatedRepoError as error:
        advice = f"accept its terms at https://huggingface.co/{repo} and run `hf auth login`, {_USE_A_FILE}"
        raise LoadError(f"the repository {repo!r} is gated", advice) from error
    except errors.RepositoryNotFoundError as error:
        advice = "check its name, or run `hf auth login` if it is private"
        raise LoadError(f"the Hugging Face Hub has no repository {repo!r}", advice) from error
    except Exception as error:  # The client passes on the errors of its HTTP library, which share no base with its own.
        status = _status(error)
        if status == 404 or (name == QUANTIZATION and not _may_be_quantized(repo, revision)):
            return None
        if status in (401, 403):
            problem = f"access to the {name} of {repo!r} was refused: it may be gated, private or not on this mirror"
            raise LoadError(problem, f"check its name and run `hf auth login`, {_USE_A_FILE}") from error
        if isinstance(error, PermissionError):
            raise LoadError(f"cannot write to the Hub's cache: {error}", f"set HF_HOME, {_USE_A_FILE}") from error
        problem = f"cannot reach the Hugging Face Hub for the {name} of {repo!r}, and it is not in the local cache"
        raise LoadError(problem, f"if you are offline, connect and unset HF_HUB_OFFLINE, {_USE_A_FILE}") from error


def _status(error: BaseException) -> int | None:
    """A mirror sends a bare status, which the client reports as a failure to connect."""
    answers = (fault.response for fault in (error, error.__cause__) if isinstance(fault, errors.HfHubHTTPError))
    return next((answer.status_code for answer in answers), None)


def _may_be_quantized(repo: str, revision: str | None) -> bool:
    """Offline, few caches remember whether there is a second file. Those checkpoints say so in their names."""
    cached = huggingface_hub.try_to_load_from_cache(repo, QUANTIZATION, revision=revision)
    return bool(_QUANTIZED_NAME.search(repo)) and cached is None
