"""The forms with which a person settles a run that cannot go on by itself."""

from collections.abc import Iterator
from functools import partial

from becalm.fleet.fleet import Fleet
from becalm.fleet.runs.details import RunDetail
from becalm.fleet.runs.timeline import PendingCall, RecordedCall
from becalm.fleet.selection import MAX_LIMIT
from becalm.model.status import FINAL
from becalm.web.console import from_types
from becalm.web.console.fields import Choice
from becalm.web.console.pages import ActionForm, Preview, Values, reason


def doubts(run: RunDetail) -> list[PendingCall]:
    return [call for call in run.pending if call.waits == "doubt"] if run.status == "in_doubt" else []


def forms(fleet: Fleet, run: RunDetail) -> Iterator[ActionForm]:
    for call in doubts(run):
        yield from _verdicts(fleet, run, call)
    if run.status == "failed":
        yield from _after_failure(fleet, run)
    elif run.status == "refused":
        yield from _after_refusal(fleet, run)
    if run.status not in FINAL:
        yield ActionForm(
            id="cancel",
            button="Cancel it and its children, for good",
            tone="danger",
            fields=reason(),
            act=lambda values: fleet.cancel(run.id, **values),
        )


def _verdicts(fleet: Fleet, run: RunDetail, call: PendingCall) -> Iterator[ActionForm]:
    resolve = partial(fleet.resolve, run.id, call=call.ref, if_version=call.version)
    facts: dict[str, object] = {"Arguments": call.args, **({"Key": call.key} if call.key else {})}
    # A call that may repeat an earlier effect takes that one's result, and a run that is cancelled takes none.
    wants_result = call.ref == call.id and not run.cancelling

    def preview_yes(values: Values) -> Preview:
        resolve(happened=True, dry_run=True, **values)
        return Preview(
            title=f"Record that {call.name} happened?",
            button="Record it",
            changes=[(call.name, "may have happened", "happened, and is not run again")],
            facts=facts | ({"The agent gets": values["result"]} if "result" in values else {}),
        )

    def preview_no(values: Values) -> Preview:
        resolve(happened=False, dry_run=True, **values)
        return Preview(
            title=f"Record that {call.name} did not happen?" if run.cancelling else f"Run {call.name} again?",
            button="Record it" if run.cancelling else "Run it again",
            changes=[
                (call.name, "may have happened", "did not happen" + ("" if run.cancelling else ", and runs again"))
            ],
            facts=facts | ({"How you know": values["reason"]} if "reason" in values else {}),
            warning="" if run.cancelling else "If it did happen after all, it will have happened twice.",
        )

    result = from_types.for_new_value(call.result_schema or {}, "What it returned. The agent gets this.")
    yield ActionForm(
        id=f"happened-{call.id}",
        button="It happened…",
        version=str(call.version),
        fields={"result": result} if wants_result else {},
        preview=preview_yes,
        act=lambda values: resolve(happened=True, **values),
    )
    if not call.happened:
        yield ActionForm(
            id=f"did-not-{call.id}",
            button="It did not happen…",
            tone="plain",
            version=str(call.version),
            fields=reason("How you know that it did not"),
            preview=preview_no,
            act=lambda values: resolve(happened=False, **values),
        )


def _every_call(fleet: Fleet, run: RunDetail) -> list[RecordedCall]:
    """The page has only the latest calls, and the one to blame may be earlier."""
    return fleet.show(run.id, last=MAX_LIMIT).timeline


def _after_failure(fleet: Fleet, run: RunDetail) -> Iterator[ActionForm]:
    """One for each of the commands that `show` offers."""

    def preview(_: Values) -> Preview | None:
        failed = {
            f"{call.number}. {call.name}": call.args
            for call in _every_call(fleet, run)
            if (call.kind, call.status) == ("effect", "failed")
        }
        if not failed:
            return None
        return Preview(
            title="Retry, and try an effect again?",
            button="Retry",
            changes=[(name, "failed", "is tried again, if its error ended the run") for name in failed],
            facts=failed,
        )

    for place, command in enumerate(run.next):
        if command.startswith("becalm rewind"):
            to = int(command.split()[-1])
            yield ActionForm(
                id="rewind",
                button=f"Ask again from call {to + 1}",
                tone="plain" if place else "primary",
                version=repr(run.updated_at),
                act=lambda _, to=to: fleet.rewind(run.id, to=to, status="failed"),  # type: ignore[misc]
            )
        else:
            yield ActionForm(
                id="retry",
                button="Retry",
                version=repr(run.updated_at),
                preview=preview,
                act=lambda _: fleet.retry(run.id),
            )


def _after_refusal(fleet: Fleet, run: RunDetail) -> Iterator[ActionForm]:
    form = partial(ActionForm, version=str(run.because), tone="plain")
    yield form(id="retry", button="Validate it again", act=lambda _: fleet.retry(run.id))
    if not (names := sorted({call.name for call in _every_call(fleet, run)})):
        return
    yield form(
        id="rewind",
        button="Set steps aside…",
        preview=lambda _: Preview(
            title="Set aside the steps that the code no longer makes?",
            button="Set them aside",
            facts={"Why it was refused": run.because},
            warning="Every step from the first difference on runs again, and is paid for again. No effect is repeated.",
        ),
        act=lambda _: fleet.rewind(run.id, status="refused"),
    )
    yield form(
        id="accept",
        button="Let it stand…",
        fields={
            "name": Choice(
                label="The call whose arguments changed", choices=[(it, it) for it in names], by_value=True, menu=True
            )
        },
        preview=lambda values: Preview(
            title=f"Let the recorded {values['name']} stand?",
            button="Let it stand",
            facts={"Why it was refused": run.because},
            warning="It is not run with its new arguments. The agent gets the outcome that was recorded for the old.",
        ),
        act=lambda values: fleet.accept(run.id, **values),
    )
