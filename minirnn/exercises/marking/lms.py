"""Who handed in what: from a list of paths, or from the file names in a Canvas or Moodle export."""

import functools
import re
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from minirnn.exercises.marking.submission import ZIP_ERRORS, Learner, Submission, is_clutter, open_zip

# NAME_ID_assignsubmission_file_/FILE. Without folders there is no "/", and recent versions drop the last "_".
MOODLE = re.compile(r"(?P<name>[^/]+?)(_(?P<id>\d+))?_assignsubmission_[a-z]+(_?/|_)(?P<file>.+)")
# NAME_LATE_ID_UPLOAD_FILE, with LATE only if it is. A typed answer has no upload, and an anonymous one has no name.
CANVAS_FILE = r"_(\d+_|(?=(text|link)\.html$))(?P<file>.+)"
CANVAS_ANONYMOUS = re.compile(r"(?P<late>LATE_)?(?P<name>anon)_(?P<id>[A-Za-z0-9]+)" + CANVAS_FILE)
CANVAS = re.compile(r"(?P<name>[^/]+?)(?P<late>_LATE|_late)?_(?P<id>\d+)" + CANVAS_FILE)


def from_paths(paths: Sequence[Path]) -> list[Learner]:
    """Each path is one learner, who is named after it."""
    names = [path.resolve().name if path.is_dir() else path.name for path in paths]
    count = Counter(names)
    return [
        Learner(name if count[name] == 1 else str(path), functools.partial(Submission.add, path=path))
        for name, path in zip(names, paths, strict=True)
    ]


@contextmanager
def from_export(path: Path) -> Iterator[tuple[list[Learner], list[str]]]:
    """The learners in an export, zipped or unpacked, and the files that belong to none of them."""
    with ExitStack() as stack:
        archive = None
        strays: list[str] = []
        entries: list[tuple[Any, str]]  # a path or a zip's member, and its name in the export
        if path.is_dir():
            entries = [(file, file.relative_to(path).as_posix()) for file in sorted(path.rglob("*")) if file.is_file()]
        else:
            archive = stack.enter_context(_open_export(path))
            entries = [(member, member.filename.replace("\\", "/")) for member in archive.infolist()]

        shares: dict[tuple[str, str], list[tuple[Any, str]]] = {}
        late = set()
        for entry, name in entries:
            if name.endswith("/"):
                continue
            if owner := owner_of(name):
                who = (owner["name"], owner["id"] or "")
                shares.setdefault(who, []).append((entry, owner["file"]))
                if owner.groupdict().get("late"):
                    late.add(who)
            elif not any(map(is_clutter, name.split("/"))):
                strays.append(name)
        if not shares:
            first = f" Its first file is {strays[0]}." if strays else ""
            raise ValueError(
                f"{path} is not a Canvas or Moodle export.{first} Expected names such as NAME_123_456_FILE or "
                "NAME_123_assignsubmission_file_/FILE. Without --lms, name a folder or a file for each learner."
            )

        learners = []
        for who in sorted(shares, key=lambda who: (who[0].casefold(), who[1])):
            hand_in = functools.partial(_hand_in, archive, shares[who])
            learners.append(Learner(who[0], hand_in, who[1], who in late))
        yield learners, strays


def is_export(path: Path) -> bool:
    """Is this several learners' work? Names such as hw_1_2_gate.py look like Canvas's, but its ids are longer."""
    try:
        with from_export(path) as (learners, strays):
            return not strays and len({learner.name for learner in learners if len(learner.id) > 2}) > 1
    except ValueError:
        return False


def owner_of(name: str) -> re.Match[str] | None:
    """Match a file's name in an export. Folders in front are passed over, as an export may have been zipped again."""
    parts = name.split("/")
    for pattern in (MOODLE, CANVAS_ANONYMOUS, CANVAS):
        for start, part in enumerate(parts):
            if is_clutter(part):
                break
            match = pattern.fullmatch("/".join(parts[start:]))
            # Canvas makes no folders, so one that is named like section_1_2_work is not a learner's.
            if match and (pattern is MOODLE or start == len(parts) - 1):
                return match
    return None


def _open_export(path: Path) -> zipfile.ZipFile:
    if not path.exists():
        raise ValueError(f"--lms {path}: there is no such file or folder.")
    try:
        return open_zip(path)
    except ZIP_ERRORS as error:
        raise ValueError(f"--lms {path} can't be opened: {error}. Expected the export's zip, or its folder.") from None


def _hand_in(archive: zipfile.ZipFile | None, share: list[tuple[Any, str]], submission: Submission) -> None:
    if archive is None:
        submission.add_renamed(share)
    else:
        submission.add_members(archive, share)
