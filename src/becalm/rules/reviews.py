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
    return sha256(_text([id, request["args"], response.get("edit", {})]).encode()).hexdigest()[:16]


def check_group(id: str, request: Json, actor: Actor) -> None:
    if not actor.may_decide_for(group := request.get("by")):
        raise NotInGroup(f"Only the group {group} may decide {id}, and the token of {actor.name} is not in it.")


def with_approval(id: str, request: Json, response: Json, person: str, edit: object) -> dict[str, Any]:
    """The response once this person has approved."""
    if request.get("question"):
        raise BadInput(f"Review {id} is a question, so it needs an answer: becalm answer {shell(id)} JSON")
    earlier = response.get("edit", {})
    changes = earlier if edit is None else _changes(request, {**earlier, **_checked_edit(request, edit)})
    approvals = response.get("approvals", []) if _text(changes) == _text(earlier) else []
    if person.casefold() in (each.casefold() for each in approvals):
        raise Conflict(
            f"{person} has already approved {id}. It needs {request['quorum']} different people, "
            f"and has {len(approvals)}."
        )
    return {"approvals": [*approvals, person], "edit": changes}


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
