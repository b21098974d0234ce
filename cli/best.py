"""`fusetune best`."""

from fusetune.cli.options import Args, Db, Json, ProgramFilter, Threads
from fusetune.cli.output import duration, listed, print_json
from fusetune.compiler.errors import FusetuneError


def best(
    program: ProgramFilter = None,
    args: Args = None,
    db: Db = None,
    threads: Threads = None,
    as_json: Json = False,
) -> None:
    """Print the best stored schedule of each program, for this machine."""
    from fusetune.cli.selection import select_programs
    from fusetune.cli.wording import describe
    from fusetune.compiler.backend.host import host_target
    from fusetune.compiler.pipeline import CODEGEN_VERSION
    from fusetune.db.store import Store

    target = host_target(threads)
    with Store.open(db, create=False) as store:
        found = [
            (stored, winner, describe(store.program(stored.hash), winner.schedule, target))
            for stored in select_programs(store, program, args)
            if (winner := store.best(stored.hash, target, CODEGEN_VERSION))
        ]
        if not found:
            others = listed([str(each) for each in store.targets() if each != target], 4)
            raise FusetuneError(
                f"{store} holds no schedule of {program or 'any program'} that this version of "
                f"fusetune timed on {target}"
                + f"; it has measurements from {others}"
                * bool(others)
            )
    if as_json:
        print_json([{"name": s.name, **w.to_dict(), "description": words} for s, w, words in found])
        return
    print(f"On {target}:")
    for stored, winner, words in found:
        when = f"{winner.time.astimezone():%Y-%m-%d %H:%M}"
        print(f"\n{stored.name}({stored.signature}): {duration(winner.seconds or 0)}, timed {when}")
        print(*words, sep="\n")
