"""Whether this machine can confine a child, and whether each loader runs in one."""

from collections.abc import Iterator

from modelintake import judge
from modelintake.doctor.check import Check, ok, problem, warning
from modelintake.policy.schema import Policy
from modelintake.system.child import Child, ChildError, Jail
from modelintake.trial.run import loader_report
from modelintake.trial.session import LOADERS


def trials(policy: Policy) -> Iterator[Check]:
    yield (confined := _confinement())
    if policy.trial.mode == "off":
        yield warning("loaders", "The policy turns trials off.", "To try each model, set `trial.mode: auto`.")
    elif confined.status == "ok":
        yield from _loaders(policy)


def _confinement() -> Check:
    try:
        with Child("modelintake.core.text", Jail()) as child:
            reason = child.unconfined
    except ChildError as error:
        return problem("confinement", f"No child process starts: {error}.", "Install modelintake again.")
    if reason is None:
        return ok("confinement", "Landlock and seccomp confine the parsers and the trial")
    fix = "Install libseccomp, and boot Linux 5.13 or later with `landlock` in its `lsm=` list."
    return problem("confinement", f"Parsers run unconfined and no trial runs, because {reason}.", fix)


def _loaders(policy: Policy) -> Iterator[Check]:
    with judge.workspace() as scratch:
        report = {name: (works, detail) for name, works, detail in loader_report(scratch)}
    required = policy.trial.mode == "required"
    for form in policy.formats:
        loader = LOADERS[form]
        works, detail = report[loader.name]
        consequence = f"{form} models are {'held' if required else 'installed with no trial'}"
        if works:
            yield ok("loaders", f"{detail} runs {form} models in the sandbox")
        elif absent := loader.absent():
            say = problem if required else warning
            yield say("loaders", f"{absent}, so {consequence}.", loader.how_to_install)
        else:
            yield problem(
                "loaders", f"{detail.rstrip('.')}. So {consequence}.", f"Install {loader.name} again."
            )
