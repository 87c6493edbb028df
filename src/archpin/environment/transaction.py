"""The transaction under every change to an environment.

1. pip or uv installs the new packages into a staging folder. The environment is not touched.
2. The files that are to leave get hard links in `work/old`.
3. The list of moves is written to `work/moves.json`. While it exists, the change is unfinished.
4. The old files are unlinked and the new ones renamed into place, which takes about a second.
5. One more rename commits the change: `work` becomes the newest entry of the history.

Whoever finds an unfinished change reverses its moves, which needs no network and gives back the same files.
`restore` is the same transaction, with the saved files as the new ones.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Literal

from archpin import libraries
from archpin.environment import moves as moving
from archpin.environment import ownership, spares
from archpin.environment.history import Change, Summary, changes_in
from archpin.environment.lock import locked
from archpin.environment.moves import Moves
from archpin.errors import InstallError
from archpin.files import write_all
from archpin.target.installed import Installed, copies_in, installed_in
from archpin.target.interpreter import Interpreter


def is_unfinished(interpreter: Interpreter) -> bool:
    work = interpreter.site / libraries.STATE / "work"
    return os.path.exists(work / "moves.json") and not os.path.exists(work / "undone")


def wait_for_changes(interpreter: Interpreter, note: Callable[[str], None]) -> None:
    """An unfinished change may be another process's, and about to end."""
    if is_unfinished(interpreter):
        with _locked(interpreter, note):
            pass


def _locked(interpreter: Interpreter, note: Callable[[str], None]) -> contextlib.AbstractContextManager[None]:
    message = f"Another archpin is changing {interpreter.prefix}. Waiting for it to finish."
    return locked(interpreter.site / libraries.STATE, lambda: note(message))


class Staged:
    """The packages in a staging folder, and where each of their files is to go."""

    def __init__(self, stage: Path, interpreter: Interpreter) -> None:
        folders, self.files = ownership.staged_files(stage, interpreter.site)
        self.packages = {each.name: each for each in copies_in(interpreter, folders)}


class Transaction(contextlib.ExitStack):
    """Holds the environment's lock. On entry it reverses whatever an earlier process left unfinished."""

    def __init__(self, interpreter: Interpreter, note: Callable[[str], None]) -> None:
        super().__init__()
        self.interpreter, self._note = interpreter, note
        self._site = interpreter.site
        self._folder = self._site / libraries.STATE
        self._work = self._folder / "work"
        #: What entering did about an interrupted command, if `restore` then has nothing more to do.
        self.recovered: Literal["rolled back an install", "finished a restore"] | None = None

    def __enter__(self) -> Transaction:
        with contextlib.ExitStack() as stack:
            stack.enter_context(_locked(self.interpreter, self._note))
            spares.follow(self.interpreter)
            self._recover()
            stack.push(self._tidy)
            self.enter_context(stack.pop_all())
        return self

    @property
    def history(self) -> list[Change]:
        return changes_in(self._folder)

    def stage(self) -> Path:
        """A new folder on the environment's file system, which lasts as long as the transaction."""
        folder = self._folder / f"stage-{os.urandom(4).hex()}"
        try:
            folder.mkdir()
        except OSError as error:
            hint = "Use a virtual environment: archpin install --venv .venv"
            raise InstallError(f"Cannot write to {self._site}: {error.strerror}.", [hint]) from None
        return folder

    def apply(self, staged: Staged, remove: Collection[str], outgoing: Mapping[str, str]) -> Change:
        """Put the staged packages in place of their earlier copies, and remove others."""
        self._clear_work()
        names = [*staged.packages, *remove]
        before = installed_in(self.interpreter)
        after = {name: each for name, each in before.items() if name not in remove} | staged.packages
        change = Change(self._work)
        change.files = list(outgoing.items())
        change.summary = Summary(
            {
                name: str(before[name].version) if name in before and before[name].local else ""
                for name in names
            },
            {name: str(after[name].version) if name in after else "" for name in names},
            {name: each.fingerprint for name, each in after.items()},
            sum(os.lstat(f"{self._site}/{path}").st_size for path in outgoing),
            any(name in before and not before[name].local for name in names) or any(outgoing.values()),
        )
        change.save_files()
        change.save()
        earlier = self.history
        entry = self._folder / str(int(earlier[-1].folder.name) + 1 if earlier else 1)
        self._swap(names, outgoing, staged.files, lambda: self._work.rename(entry))
        (entry / "moves.json").unlink()
        change.folder = entry
        return change

    def undo(
        self, record: Path, names: Collection[str], incoming: Mapping[str, str], also: Iterable[str] = ()
    ) -> None:
        """Remove these packages and `also` some files, bring in others, and drop the change's `record`."""
        self._clear_work()
        outgoing = [*self.outgoing(names, incoming), *also]
        self._swap(names, outgoing, incoming, lambda: record.rename(self._work / "undone"))

    def forget(self, change: Change) -> None:
        change.folder.rename(self.stage() / "forgotten")

    def outgoing(self, names: Collection[str], incoming: Mapping[str, str]) -> dict[str, str]:
        """The files of `names`, and those in the way of `incoming`, each with its owner."""
        copies = list(copies_in(self.interpreter, self.interpreter.site_folders))
        leaving = {
            path: each.name
            for each in copies
            if each.name in names
            for path in ownership.files_of(each, self.interpreter)
        }
        tops = {"..", *map(str.lower, os.listdir(self._site))}
        in_the_way = [
            path
            for path in incoming
            if path not in leaving
            and path.partition("/")[0].lower() in tops
            and moving.is_file(f"{self._site}/{path}")
        ]
        staying = ownership.owners(
            {*leaving, *in_the_way}, (each for each in copies if each.name not in names), self._site
        )
        kept = staying.keys() - incoming.keys()
        return {
            **{path: owner for path, owner in leaving.items() if path not in kept},
            **{path: staying[path].name if path in staying else "" for path in in_the_way},
        }

    def _swap(
        self,
        names: Collection[str],
        outgoing: Iterable[str],
        incoming: Mapping[str, str],
        commit: Callable[[], object],
    ) -> None:
        old = ownership.relative(self._work / "old", self._site)
        moves = Moves({path: f"{old}/{number}" for number, path in enumerate(outgoing)}, dict(incoming))
        spares.keep(self.interpreter, names, moves.outgoing, self.stage)
        moving.save(moves, self._site)
        journal = self._work / "moves.json"
        write_all({journal: json.dumps({"names": list(names), **moves._asdict()}).encode()})
        try:
            moving.carry_out(moves, self._site)
            commit()
        except BaseException as error:
            if not is_unfinished(self.interpreter):
                raise
            moving.reverse(moves, self._site)
            self._clear_work()
            if isinstance(error, OSError):
                message = f"Cannot change {error.filename2 or error.filename}: {error.strerror}."
                raise InstallError(message, ["The environment was not changed."]) from None
            raise

    def _recover(self) -> None:
        if is_unfinished(self.interpreter):
            journal = json.loads((self._work / "moves.json").read_bytes())
            moves = Moves(journal["outgoing"], journal["incoming"])
            self._remove_strangers(journal["names"], moves)
            moving.reverse(moves, self._site)
            self._note(f"An interrupted change to {self.interpreter.prefix} was rolled back.")
            self.recovered = "rolled back an install" if (self._work / "change.json").exists() else None
        elif os.path.exists(self._work / "undone"):
            self.recovered = "finished a restore"
        self._clear_work()

    def _remove_strangers(self, names: Collection[str], moves: Moves) -> None:
        """Since the interruption, pip may have put a third version in place of one of these packages."""
        known = {path.partition("/")[0] for path in (*moves.outgoing, *moves.incoming)}

        def is_stranger(copy: Installed) -> bool:
            return copy.name in names and copy.info.parent == self._site and copy.info.name not in known

        copies = list(copies_in(self.interpreter, self.interpreter.site_folders))
        for copy in filter(is_stranger, copies):
            paths = set(ownership.files_of(copy, self.interpreter))
            paths -= ownership.owners(
                paths, (each for each in copies if each.name not in names), self._site
            ).keys()
            trash = ownership.relative(self.stage(), self._site)
            moving.carry_out(Moves({path: f"{trash}/{at}" for at, path in enumerate(paths)}, {}), self._site)

    def _clear_work(self) -> None:
        if os.path.exists(self._work):
            self._work.rename(self.stage() / "work")

    def _tidy(self, failure: type[BaseException] | None, *_: object) -> None:
        """Delete the staging folders, this run's and any that a killed run left."""
        if is_unfinished(self.interpreter):
            return
        for folder in (*self._folder.glob("stage-*"), self._work / "old"):
            shutil.rmtree(folder, ignore_errors=True)
        # Until the user has been told that a restore is done, repeating it must not undo a further change.
        if not (failure and os.path.exists(self._work / "undone")):
            with contextlib.suppress(OSError):
                (self._work / "moves.json").unlink()
            shutil.rmtree(self._work, ignore_errors=True)
        spares.drop_if_unneeded(self.interpreter)
