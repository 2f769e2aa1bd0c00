"""Records a step function in this process, briefly."""

import tracekit

STEPS = 2


def record(step, folder, **options):
    schedule = options.pop("schedule", tracekit.Schedule(wait=1, warmup=1, active=STEPS))
    return tracekit.profile(step, schedule=schedule, output=folder / "run", **options)


def rank_of(run, **options):
    (rank,) = run.summary(**options).to_dict()["ranks"]
    return rank


def by_path(rows):
    return {row["path"]: row for row in rows}
