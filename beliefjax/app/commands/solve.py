"""`solve`: bounds on the optimal value at the start, and a policy that earns the lower one."""

from beliefjax.app.inputs import model_of
from beliefjax.app.outputs import save_or_spare
from beliefjax.app.tasks import Solve
from beliefjax.app.terminal import Report, Terminal
from beliefjax.formats.policies.choice import check_format, load_solution, save_policy
from beliefjax.reports.quantities import Quantity, plain
from beliefjax.solving.solver import solve

_REASONS = {
    "gap": "the bounds are within the gap",
    "time": "the time is up",
    "memory": "it reached the memory limit (--memory)",
    "interrupt": "it was interrupted",
    "precision": "rounding allows no smaller gap",
}


def check(task: Solve) -> None:
    """See `command_of`."""
    if task.out is not None:
        check_format(task.out, None, task.horizon)


def run(task: Solve, terminal: Terminal) -> Report:
    """Refuse a bad `out` before the work, and not after it."""
    model = model_of(task, terminal)
    if task.out is not None:
        check_format(task.out, model, task.horizon)

    def show(seconds: float, lower: float, upper: float) -> None:
        terminal.status(f"{seconds:.1f} s: {lower:.7g} to {upper:.7g}, gap {upper - lower:.3g}")

    with terminal.timing("solving"):
        found = solve(
            model,
            horizon=task.horizon,
            time=task.time,
            gap=task.gap,
            exact=task.exact,
            memory=task.memory,
            seed=task.seed,
            resume=None if task.resume is None else load_solution(task.resume, model),
            progress=show,
        )
    digits = 12 if found.upper - found.lower < 1e-6 else 7
    lines = [
        f"lower bound: {found.lower:.{digits}g}",
        f"upper bound: {found.upper:.{digits}g}",
        f"discount: {model.discount:.7g}",
        f"Stopped after {found.trace[-1, 0]:.2f} s: {_REASONS[found.stopped]}.",
        f"The policy has {len(found.policy):,} vectors, and earns at least the lower bound.",
    ]
    if task.exact and found.stopped == "gap":
        lines.append(
            "It is within the gap of optimal from every belief."
            if found.everywhere
            else "That holds from the start, but not from every belief, which takes far longer."
        )
    if task.out is not None:
        with terminal.timing("writing"):
            save_or_spare(lambda path: save_policy(path, found, model), task.out)
        lines.append(f"Wrote {task.out}.")
    values = {"lower": found.lower, "upper": found.upper, "stopped": found.stopped}
    more: dict[str, float] = {"vectors": len(found.policy), "everywhere": found.everywhere}
    more["discount"] = float(str(model.discount))
    report = Report(values | more | {"trace": found.trace.tolist()}, lines, subjects=[found])
    report.quantities = [Quantity("value", found.lower, found.lower, found.upper)]
    report.facts, report.model = plain(more, "vectors"), model
    return report
