"""`minirnn exercises`: practise deriving gradients, or set and mark exercises for a class."""

import argparse
import csv
import dataclasses
import io
import json
import time
from pathlib import Path
from typing import Any

from minirnn import exercises
from minirnn.cli.common import number, progress_bar
from minirnn.display import Blocks, Table
from minirnn.exercises import catalogue
from minirnn.exercises.catalogue import Exercise
from minirnn.exercises.folder import Folder, create
from minirnn.exercises.grading import SECONDS, Result, grade
from minirnn.exercises.processes import NOT_STARTED, grade_file, grade_files
from minirnn.files import check_writable, write_atomically
from minirnn.terminal import console, printable


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser("exercises", help="practise, or mark a class", description=__doc__)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(name: str, run: Any, text: str, *shared: str) -> Any:
        sub = commands.add_parser(name, help=text, description=text)
        sub.set_defaults(run=run)
        if "dir" in shared:
            sub.add_argument("--dir", type=Path, default=Path(), help="your exercise folder (default: this one)")
        if shared:
            own = "an instructor's exercise file, in place of the bundled ones; may be repeated"
            sub.add_argument("--exercise", type=Path, action="append", metavar="FILE", help=own)
        if "timeout" in shared:
            sub.add_argument("--timeout", type=number(float, 0.1, 3600), default=SECONDS, help="seconds (default: 10)")
        return sub.add_argument

    command("init", _init, "write the starters into a folder; never overwrites")("folder", metavar="DIR", type=Path)
    command("list", _list, "list the exercises", "dir")
    add = command("check", _check, "check one exercise, or all", "dir", "timeout")
    add("name", metavar="NAME", nargs="?")
    add("--json", action="store_true", help="print the results as one JSON object")
    add("--seed", type=number(int, 0), help="use the same inputs every time")
    command("watch", _watch, "check each file when you save it", "dir", "timeout")
    command("hint", _hint, "show one more hint", "dir")("name", metavar="NAME")
    command("solution", _solution, "show the solution", "dir")("name", metavar="NAME")
    command("template", _template, "write an example of an instructor's exercise")("file", metavar="FILE", type=Path)
    add = command("export", _export, "write an instructor's exercise without its solution and checks")
    add("files", metavar="FILE", type=Path, nargs="+")
    add("--out", metavar="DIR", type=Path, required=True)
    add = command("grade", _grade, "mark many folders; this runs their code, and is no sandbox", "timeout")
    add("folders", metavar="DIR", type=Path, nargs="+")
    add("--seed", type=number(int, 0), default=0, help="everyone gets the inputs of this seed (default: 0)")
    add("--csv", metavar="FILE", type=Path, help="where to write the marks")


def _init(args: argparse.Namespace) -> int:
    written, first = exercises.init(args.folder), next(iter(catalogue.bundled().values()))
    _say(f"Wrote {len(written)} starters, and left {len(exercises.names()) - len(written)} files as they were.")
    _say(f'Edit {Folder(args.folder).file(first)}, and run: minirnn exercises watch --dir "{args.folder}"')
    return 0


def _list(args: argparse.Namespace) -> int:
    folder = Folder(args.dir)
    rows = [[e.path.stem, e.title, "started" if folder.started(e) else ""] for e in _chosen(args).values()]
    Blocks([Table(["file", "exercise", ""], rows)]).show()
    return 0


def _check(args: argparse.Namespace) -> int:
    chosen = [catalogue.find(args.name, _chosen(args))] if args.name else list(_chosen(args).values())
    folder = _folder(args)
    results = _run([(exercise, folder.file(exercise)) for exercise in chosen], args)
    if args.json:
        print(json.dumps({"exercises": [dataclasses.asdict(result) for result in results]}))
    elif args.name:
        results[0].show()
    else:
        rows = [[result.name, _score(result)] for result in results]
        Blocks([Table(["exercise", "score"], rows)]).show()
        for result in (result for result in results if not result and result.message != NOT_STARTED):
            result.show()
        _say(f"{sum(map(bool, results))} of {len(results)} passed.")
    return 0 if all(results) else 1


def _score(result: Result) -> str:
    if result:
        return "passed"
    return "-" if result.message == NOT_STARTED else f"{result.score:.0%}"


def _watch(args: argparse.Namespace) -> int:
    folder = _folder(args)
    files = {exercise: folder.file(exercise) for exercise in _chosen(args).values()}
    saved = {exercise: _saved_at(file) for exercise, file in files.items()}
    results = dict(zip(files, grade_files(files.items(), None, args.timeout), strict=True))
    changed = [exercise for exercise, result in results.items() if not result][:1]
    while True:
        for exercise in changed:
            results[exercise].show()
        left = [files[exercise] for exercise, result in results.items() if not result]
        if not left:
            _say("Every exercise has passed.")
            return 0
        _say(f"{len(files) - len(left)} of {len(files)} passed. Next: {left[0]}. Save to check, or Ctrl-C to stop.\n")
        while not (changed := [exercise for exercise, file in files.items() if _saved_at(file) != saved[exercise]]):
            time.sleep(0.3)
        for exercise in changed:
            saved[exercise] = _saved_at(files[exercise])
            results[exercise] = grade_file(exercise, files[exercise], None, args.timeout)


def _hint(args: argparse.Namespace) -> int:
    exercise = catalogue.find(args.name, _chosen(args)) if args.exercise else catalogue.find_task(args.name, args.dir)
    folder = _folder(args) if isinstance(exercise, Exercise) else Folder(exercise.path.parent)
    solution = f"minirnn exercises solution {exercise.name}" if catalogue.is_bundled(exercise) else ""
    exercise.hints(folder.next_hint(exercise), solution).show()
    return 0


def _solution(args: argparse.Namespace) -> int:
    print(printable(catalogue.find(args.name, _chosen(args)).solution), end="")
    return 0


def _template(args: argparse.Namespace) -> int:
    if not create(args.file, catalogue.read_source(Path(exercises.__file__).with_name("template.py"))):
        raise ValueError(f"{args.file} exists already, and was left alone.")
    _say(f"Wrote {args.file}. The comments at its end say what to do next.")
    return 0


def _export(args: argparse.Namespace) -> int:
    own = [Exercise(file) for file in args.files]
    for exercise in own:
        if grade(exercise, lambda e=exercise: catalogue.run_source(e.starter, "starter"), 0):  # type: ignore[misc]
            raise ValueError(f"{exercise.path.name}: the untouched starter passes, so the checks test nothing.")
        if (args.out / exercise.path.name).exists():
            raise ValueError(f"{args.out / exercise.path.name} exists already. Delete it, or choose another --out.")
    Folder(args.out, create=True)
    for exercise in own:
        create(args.out / exercise.path.name, exercise.handout)
        _say(f"Wrote {args.out / exercise.path.name}. The solution passes, and the starter doesn't.")
    return 0


def _grade(args: argparse.Namespace) -> int:
    chosen, folders = list(_chosen(args).values()), [Folder(path) for path in args.folders if not path.is_file()]
    if not folders:
        raise ValueError(f"{args.folders[0]} is not a folder. Name one folder for each learner.")
    for path in filter(Path.is_file, args.folders):
        _say(f"Skipped {path}, which is not a folder.")
    if not any(folder.file(exercise).exists() for folder in folders for exercise in chosen):
        _say(
            "None of these folders holds an exercise's file. Name each learner's folder, as in submissions/*, and "
            "give your own exercises with --exercise FILE."
        )
    if args.csv:
        check_writable(args.csv)
        if args.csv.suffix == ".py":
            raise ValueError(f"--csv {args.csv}: that looks like someone's code. Name a .csv file.")
    results = iter(_run([(exercise, folder.file(exercise)) for folder in folders for exercise in chosen], args))
    names = [folder.path.resolve().name for folder in folders]
    rows: list[list[Any]] = []
    for folder, name in zip(folders, names, strict=True):
        marks = [next(results) for _ in chosen]
        faults = [f"{r.name}: {_reason(r)}" for r in marks if not r and r.message != NOT_STARTED]
        idle = [r.name for r in marks if r.message == NOT_STARTED]
        if idle:
            faults.append(f"not started: {', '.join(idle)}")
        notes = "; ".join(faults)
        total = round(sum(r.score for r in marks), 4)
        rows.append([name if names.count(name) == 1 else str(folder.path), *[r.score for r in marks], total, notes])
    if args.csv:
        text, header = io.StringIO(), ["folder", *[exercise.name for exercise in chosen], "total", "notes"]
        csv.writer(text).writerows([_as_text(cell) for cell in row] for row in [header, *rows])
        write_atomically(args.csv, text.getvalue().encode("utf-8-sig"))  # the mark tells Excel that this is UTF-8
    Blocks([Table(["folder", f"total of {len(chosen)}"], [[row[0], row[-2]] for row in rows])]).show()
    return 0


def _chosen(args: argparse.Namespace) -> dict[str, Exercise]:
    own = {exercise.name: exercise for exercise in map(Exercise, args.exercise or ())}
    if len(own) != len(args.exercise or ()):
        raise ValueError("Two of the --exercise files have the same name.")
    return own or catalogue.bundled()


def _folder(args: argparse.Namespace) -> Folder:
    folder = Folder(args.dir)
    if not any(folder.file(exercise).exists() for exercise in _chosen(args).values()):
        raise ValueError(
            f"There are no exercises in {args.dir.resolve()}. Use --dir, or: minirnn exercises init DIR. "
            "An instructor's own exercise also needs --exercise FILE."
        )
    return folder


def _run(jobs: list[tuple[Exercise, Path]], args: argparse.Namespace) -> list[Result]:
    with progress_bar() as bar:
        return list(bar.track(grade_files(jobs, args.seed, args.timeout), len(jobs), description="checking"))


def _reason(result: Result) -> str:
    wrong = [name for name, fault in result.points.items() if fault not in ("", "not reached")]
    return f"wrong {', '.join(wrong)}" if wrong else result.message.partition("\n")[0][:200]


def _as_text(cell: Any) -> Any:
    """A spreadsheet runs "=1+1", and reads "007" as a number. A leading apostrophe keeps such a name as text."""
    if not isinstance(cell, str):
        return cell
    return printable(cell if not cell or cell[0].isalpha() else f"'{cell}")


def _saved_at(file: Path) -> tuple[int, int] | None:
    try:
        return file.stat().st_mtime_ns, file.stat().st_size
    except OSError:  # some editors delete the file and write it anew
        return None


def _say(text: str) -> None:
    console().print(printable(text), soft_wrap=True)
