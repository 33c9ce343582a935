"""What a person's decision does to a review. `request` and `response` are those of its row."""

import json
from collections.abc import Mapping
from hashlib import sha256
from typing import Any

from becalm.journal import codec
from becalm.model import numbers
from becalm.model.actor import Actor
from becalm.model.conversion import check_against
from becalm.model.errors import BadInput, Conflict, Forbidden, Unstorable
from becalm.model.jsontext import parse_json
from becalm.model.names import brief, shell, suggestion
from becalm.model.schemas import branches, exacting

Json = Mapping[str, Any]


class NotInGroup(Forbidden):
    """The review is for a group that this person's token does not name."""


def shown_arguments(request: Json) -> dict[str, Any]:
    return {name: codec.display(tree) for name, tree in request["args"].items()}


def call_text(request: Json, response: Json) -> str:
    edit = {name: codec.encode(numbers.unpacked(value), name) for name, value in response.get("edit", {}).items()}
    arguments = (f"{name}={codec.render(tree)}" for name, tree in (request["args"] | edit).items())
    return f"{request['name']}({', '.join(arguments)})"


def version(id: str, request: Json, response: Json) -> str:
    """It is kept in events, which outlast the request. Format 1 had no salt."""
    about = [id + request.get("salt", ""), request["args"], response.get("edit", {})]
    return sha256(_text(about).encode()).hexdigest()[:16]


def check_group(id: str, request: Json, actor: Actor) -> None:
    if not actor.may_decide_for(group := request.get("by")):
        raise NotInGroup(f"Only the group {group} may decide {id}, and the token of {actor.name} is not in it.")


def digest(request: Json, part: Json) -> str:
    """What an event keeps of a review's request or response. Without the request it gives nothing away."""
    return sha256(_text([request.get("salt"), part]).encode()).hexdigest()[:32]


def with_edit(id: str, request: Json, response: Json, person: str, edit: object) -> dict[str, Any]:
    """The response once this person has edited. Approvals stand only if the arguments come out the same."""
    _check_is_a_call(id, request)
    earlier = response.get("edit", {})
    changes = _changes(request, {**earlier, **_checked_edit(request, edit)})
    same = _text(changes) == _text(earlier)
    made = {"by": editor(response) or person if same else person, "edit": changes}
    approvals = response.get("approvals", []) if same else []
    return {"approvals": approvals, "edit": changes, "edits": [*response.get("edits", ()), made]}


def with_approval(id: str, request: Json, response: Json, person: str, edit: object) -> dict[str, Any]:
    """The response once this person has approved."""
    _check_is_a_call(id, request)
    if edit is not None:
        response = with_edit(id, request, response, person, edit)
    approvals = response.get("approvals", [])
    if person.casefold() in (each.casefold() for each in approvals):
        raise Conflict(
            f"{person} has already approved {id}. It needs {request['quorum']} different people, "
            f"and has {len(approvals)}."
        )
    return {**response, "approvals": [*approvals, person], "edit": response.get("edit", {})}


def latest_edit(response: Json) -> Json:
    """The edit that stands, if any: `by`, `edit` and, once a worker has checked it, `summary` and `problem`."""
    if not response.get("edit"):
        return {}
    # Format 1 kept only the edit itself, which its first approver had made.
    found: Json = (
        response["edits"][-1] if "edits" in response else {"by": next(iter(response.get("approvals", ())), None)}
    )
    return found


def editor(response: Json) -> str | None:
    return latest_edit(response).get("by")


def is_unchecked(response: Json) -> bool:
    """Whether an edit stands that the agent's code has yet to validate and to make the summary of."""
    return bool(response.get("edit")) and "problem" not in latest_edit(response)


def with_check(response: Json, summary: str | None, problem: str | None) -> dict[str, Any]:
    checked = {**latest_edit(response), "edit": response["edit"], "summary": summary, "problem": problem}
    return {**response, "edits": [*response.get("edits", ())[:-1], checked]}


def has_fixed_summary(request: Json) -> bool:
    return bool(request.get("fixed_summary", request.get("summary") is None))


def _check_is_a_call(id: str, request: Json) -> None:
    if request.get("question"):
        raise BadInput(f"Review {id} is a question, so it needs an answer: becalm answer {shell(id)} JSON")


def checked_answer(id: str, request: Json, value: object) -> Any:
    if not request.get("question"):
        raise BadInput(f"Review {id} is for a call, not a question. To let it run: becalm approve {shell(id)}")
    schema, answer = request["schema"], as_json(value, "the answer")
    takes_null = any(branch.get("type") == "null" for branch in branches(schema, schema))
    if (answer is None and not takes_null) or (isinstance(answer, str) and not answer.strip()):
        raise BadInput(f"The answer is empty. Give one, or decline: becalm reject {shell(id)} --reason TEXT")
    check_against(exacting(schema, defaults=True), answer, "the answer")
    return answer


def _checked_edit(request: Json, edit: object) -> dict[str, Any]:
    editable = request.get("editable", {})
    if not isinstance(edit, Mapping) or not edit:
        raise BadInput(
            f'An edit gives new values by parameter, as in {{"cents": 500}}, not {brief(edit)}. '
            "Leave it out to approve the call as it is."
        )
    checked = {}
    for name, value in edit.items():
        if name not in editable:
            allowed = f"Only {', '.join(editable)} may be edited." if editable else "Approve or reject it as it is."
            hint = suggestion(str(name), editable)
            raise BadInput(f"{brief(name)} is not an editable argument of {request['name']}.{hint} {allowed}")
        checked[name] = as_json(value, name)
    return checked


def _changes(request: Json, edit: Json) -> dict[str, Any]:
    """A value that reads as the agent's own is no edit: the recorded one, with its exact type, stands."""
    asked = shown_arguments(request)
    changes = {
        name: value
        for name, value in edit.items()
        if name not in asked or _text(numbers.shown(value)) != _text(asked[name])
    }
    for name, value in changes.items():
        if _holds_a_secret(request["args"].get(name)):
            raise BadInput(f"{name} holds a secret, and an edit is stored and shown as it is typed. Reject it instead.")
        check_against(exacting(request["editable"][name], defaults=False), value, name)
    return changes


def _holds_a_secret(tree: object) -> bool:
    if isinstance(tree, dict):
        return tree.get("$") == "secret" or any(map(_holds_a_secret, tree.values()))
    return isinstance(tree, list) and any(map(_holds_a_secret, tree))


def as_json(value: object, what: str) -> Any:
    from pydantic_core import to_jsonable_python

    try:
        text = json.dumps(numbers.packed(value), default=to_jsonable_python)
    except (TypeError, ValueError, RecursionError) as error:
        raise BadInput(f"Cannot write {what} as JSON ({error}). Give plain data.") from None
    plain = parse_json(text, what)
    try:
        codec.encode(plain, what)
    except Unstorable as error:
        raise BadInput(str(error)) from None
    return plain


def _text(value: object) -> str:
    """Python's == holds 1, 1.0 and True to be equal, and a reviewer's approval must not."""
    return json.dumps(value, sort_keys=True)
