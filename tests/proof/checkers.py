"""One checker for each promise in docs/guarantees.md. Each takes a Record, and yields what is wrong with it."""

import json
from collections import Counter, defaultdict
from datetime import datetime

JITTER_S = 0.1


def calls_finish_and_outcomes_are_durable(record):
    """1. A call that began is allowed to finish, and its outcome is durable before the agent sees it."""
    yield from _calls_cut_off(record)
    first = {}
    for seen in record.of("saw", "repeating"):
        if seen["is"] == "repeating":
            first = {site: earlier for site, earlier in first.items() if earlier["run"] != seen["run"]}
        elif seen.get("durable") is False:
            yield f"{seen['site']} gave the agent {seen['value']} before the store had it"
        elif not seen.get("inner") and first.setdefault(seen["site"], seen)["value"] != seen["value"]:
            yield f"{seen['site']} gave {first[seen['site']]['value']} and then {seen['value']}"


def nothing_is_repeated_or_lost(record):
    """2. A pause changes nothing in a run's outcome, no recorded call runs again, and no effect is repeated."""
    yield from _effects_doubled_or_lost(record)
    yield from _recorded_calls_run_again(record)
    yield from _finished_steps_run_again(record)
    yield from _failures_made_up(record)
    yield from _output_doubled_or_lost(record)


def effects_are_never_retried_on_a_guess(record):
    """3. An intent is durable first. An unknown outcome is retried only under its key, or after a look-up."""
    journals = record.stored.journals.values()
    keys = {entry["key"] for journal in journals for entry in journal if entry["is"] == "intent"}
    unsure, flying, dead = defaultdict(dict), {}, set()
    for seen in record.of("began", "ended", "looked_up", "resolving", "died"):
        if seen["is"] == "died":
            dead.add(seen["process"])
        elif seen["is"] == "ended":
            if (began := flying.pop(seen["attempt"], None)) and seen["how"] == "declined":
                unsure[began["site"]].pop(seen["attempt"], None)
        elif seen["is"] != "began":
            if not (seen.get("found") or seen.get("happened")):  # A "no" speaks only for attempts that are over.
                attempts = unsure[seen["site"]].items()
                unsure[seen["site"]] = {id: it for id, it in attempts if id in flying and it["process"] not in dead}
        elif seen["kind"] == "effect":
            if seen.get("durable") is False or not (seen["key"] in keys or seen.get("forgotten")):
                yield f"{seen['site']} began before its intent was in the store"
            if not all(_under_the_key_of(earlier, seen) for earlier in unsure[seen["site"]].values()):
                yield f"{seen['site']} was tried again although it may have happened"
            flying[seen["attempt"]] = unsure[seen["site"]][seen["attempt"]] = seen


def no_call_runs_before_validation(record):
    """4. No new call runs until the checkpoint has been validated against the store and the running code."""
    damaged, recorded, cycles, asked, unasked = set(), defaultdict(dict), {}, {}, {}
    decided = {}  # After an operator's `accept`, an outcome may stand under either wording of its call.
    for seen in record.of("damaged", "repaired", "repeating", "executing", "asked", "saw", "began"):
        kind, execution = seen["is"], seen.get("execution")
        if kind == "damaged":
            damaged.add(seen["run"])
        elif kind == "repaired":
            damaged.discard(seen["run"])
        elif kind == "repeating":
            decided[seen["run"]] = decided.get(seen["run"], {}) | recorded.pop(seen["run"], {})
        elif kind == "executing":
            cycle = cycles[execution] = seen.get("cycle", 0)
            unasked[execution] = {site: args for (of, site), args in recorded[seen["run"]].items() if of == cycle}
        elif kind == "asked":
            asked[execution, seen["site"]] = seen["args"]
            if seen["args"] in unasked[execution].get(seen["site"], ()):
                unasked[execution].pop(seen["site"], None)
        elif kind == "saw":
            if (execution, seen["site"]) in asked:
                calls, call = recorded[seen["run"]], (cycles[execution], seen["site"])
                earlier = calls.get(call, decided[seen["run"]].get(call, ())) if seen["run"] in decided else ()
                calls[call] = (*earlier, asked[execution, seen["site"]])
        elif seen["run"] in damaged:
            yield f"{seen['site']} began although the journal of {seen['run']} was damaged"
        elif unasked.get(execution):
            yield f"{seen['site']} began before the code had asked for {min(unasked[execution])} as it was recorded"


def quiet_stays_quiet(record):
    """5. When `pause` reports quiet, its scope stays quiet until that hold is lifted. A hold never lifts itself."""
    flying, dead, quiet, lifted = {}, set(), {}, set()
    for seen in record.of("began", "ended", "died", "quiet", "lifting"):
        if seen["is"] == "began":
            flying[seen["attempt"]] = seen
            for hold in (hold for hold, scope in quiet.items() if _covers(scope, seen)):
                yield f"{seen['site']} began under {hold}, which was reported quiet"
        elif seen["is"] == "ended":
            flying.pop(seen["attempt"], None)
        elif seen["is"] == "died":
            dead.add(seen["process"])
        elif seen["is"] == "lifting":
            lifted.add(seen["hold"])
            quiet.pop(seen["hold"], None)
        elif seen["hold"] not in lifted:
            quiet[seen["hold"]] = seen["scope"]
            for began in flying.values():
                if _covers(seen["scope"], began) and began["process"] not in dead and not began.get("lingers"):
                    yield f"{seen['hold']} was reported quiet while {began['site']} was in flight"
    for hold in record.stored.holds:
        if hold["lifted_at"] is not None and hold["id"] not in lifted:
            yield f"{hold['id']} lifted itself"


def budgets_are_reserved_first(record):
    """6. A budget is reserved before it is spent. Reaching it pauses, and never kills."""
    budgets, spent = {}, Counter()
    for seen in record.of("capping", "began"):
        if seen["is"] == "capping":
            budgets[seen["budget"]] = seen
            continue
        for name, budget in budgets.items():
            for unit, cap in budget["caps"].items() if _covers(budget["scope"], seen) else ():
                account, cost = (name, unit, budget.get("each_run") and seen["run"]), seen.get("cost", {}).get(unit, 0)
                spent[account] += cost
                if cost and spent[account] > cap:
                    yield f"{seen['site']} took budget {name} to {spent[account]} of {cap} {unit}"
    if record.stored.reservations and set(record.stored.statuses.values()) <= {"done", "failed", "cancelled"}:
        yield "a reservation outlived its run"
    if not record.of("died", "cut_off", "restored"):  # Only a lost worker is charged for what it may have begun.
        for name, budget in budgets.items():
            began = sum(_covers(budget["scope"], seen) for seen in record.of("began", "seeding"))
            if (counted := record.stored.calls_counted.get(name, 0)) > began:
                yield f"budget {name} was charged for {counted} calls, and {began} began"
    if budgets:
        yield from (f"{run} ended as {status} under a budget" for run, status in _killed(record))


def only_what_was_approved_runs(record):
    """7. A reviewed call runs only with the very arguments that were approved, once."""
    approved, done = defaultdict(list), set()
    for seen in record.of("approving", "unapproved", "rejected", "began", "happened"):
        site = seen["site"]
        if seen["is"] == "approving":
            approved[site].append(seen["args"])
        elif seen["is"] == "unapproved":
            approved[site].remove(seen["args"])
        elif seen["is"] == "rejected":
            approved[site].clear()
        elif seen["is"] == "began":
            if "reviewed" in seen and seen["reviewed"] not in approved[site]:
                yield f"{site} ran with {seen['reviewed']}, and what was approved is {approved[site]}"
        elif approved.get(site):
            if site in done:
                yield f"{site} was approved, and happened twice"
            done.add(site)


def what_needs_a_person_is_announced(record):
    """8. Whatever needs a person is announced at least once, across crashes."""
    if not record.of("listening"):
        return
    paged = {(seen["topic"], ref): seen["at"] for seen in record.of("paged") for ref in seen["refs"]}
    needed = {(seen["topic"], seen["ref"], seen.get("since", 0)) for seen in record.of("needed")}
    # Other pages may be dropped once a person has dealt with their cause, but each review gets one.
    reviews = (event for event in record.stored.events if event["kind"] == "review")
    needed |= {("review", json.loads(event["data"])["review"], 0) for event in reviews}
    for topic, ref, since in sorted(needed):
        if paged.get((topic, ref), -1) < since:
            yield f"nobody was told of {ref} ({topic})"


def actions_carry_an_actor_and_cannot_be_altered(record):
    """9. Every operator action carries an actor, and cannot be altered later without that showing."""
    acted = Counter((seen["event"], seen["actor"]) for seen in record.of("acted"))
    logged = Counter((event["kind"], event["actor"]) for event in record.stored.events)
    for kind, actor in sorted(acted - logged):
        yield f"a {kind} by {actor} is not on record in that name"
    yield from (f"a {kind} has no actor" for kind, actor in logged if not actor)
    for seen in record.of("audited"):
        if not seen["sound"]:
            yield "the ledger does not verify, although nobody altered it"
        if not seen["noticed"]:
            yield "the ledger verifies, although an action's actor was altered"


def every_run_ends(record):
    """Once the faults have stopped and people have done their part, every run ends as it was meant to."""
    for run, status in record.stored.statuses.items():
        if status not in ("done", "failed", "cancelled"):
            yield f"{run} is still {status}"
    yield from (f"{run} ended as {status}" for run, status in _killed(record))


PROMISES = (
    calls_finish_and_outcomes_are_durable,
    nothing_is_repeated_or_lost,
    effects_are_never_retried_on_a_guess,
    no_call_runs_before_validation,
    quiet_stays_quiet,
    budgets_are_reserved_first,
    only_what_was_approved_runs,
    what_needs_a_person_is_announced,
    actions_carry_an_actor_and_cannot_be_altered,
)


def early_validations_are_up_to_date(record):
    """A run goes on from an execution that was validated under a hold only if no other has made a call since."""
    moved_since = {}
    for seen in record.of("executing", "began", "taken_up"):
        if seen["is"] == "executing":
            moved_since.setdefault(seen["run"], {})[seen.get("process")] = False
        elif seen["is"] == "began":
            moved_since[seen["run"]] = dict.fromkeys(moved_since.get(seen["run"], ()), True)
        elif moved_since.get(seen["run"], {}).get(seen["process"]):
            yield f"{seen['run']} went on from an early validation, although it had moved since"


def runs_take_turns_at_a_lock(record):
    """No run gets the lock while another has it. A replay passes the same points again, which does not count."""
    holders, known, excused = {}, set(), set()
    for seen in record.of("locked", "unlocking", "cancelling", "restored"):
        if seen["is"] == "restored":
            holders.clear()
        elif seen["is"] == "cancelling":
            excused.add(seen["run"])
        elif seen["is"] == "unlocking":
            holders.pop(seen["turn"], None)
        elif seen["turn"] not in known:
            known.add(seen["turn"])
            others = set(holders.values()) - excused - {seen["run"]}
            yield from (f"{seen['run']} got the lock while {run} had it" for run in sorted(others))
            holders = {seen["turn"]: seen["run"]}


def each_tick_starts_one_run_or_is_skipped(record):
    """No tick has two runs or goes unmentioned, none starts under a hold, and runs overlap only if they may."""
    for schedule, end in zip(record.of("scheduled"), record.of("unscheduled"), strict=False):
        dealt_with, unfinished, tokens, held = Counter(), set(), defaultdict(set), set()
        for event in record.stored.events:
            data = json.loads(event["data"])
            if event["kind"] == "skipped":
                dealt_with.update(range(data["first"], data["last"] + 1))
            elif event["kind"] == "start" and "schedule" in data:
                dealt_with[int(datetime.fromisoformat(event["run"].rpartition("-")[2]).timestamp())] += 1
                if unfinished and schedule["overlap"] != "allow":
                    yield f"{event['run']} overlaps {min(unfinished)}"
                yield from (f"{event['run']} started under {hold}" for hold in sorted(held))
                unfinished.add(event["run"])
            elif event["kind"] == "hold" and data["scope"] in ({}, {"selector": "schedule=timed"}):
                held.add(data["hold"])
            elif event["kind"] == "release":
                held.discard(data["hold"])
            elif event["kind"] in ("done", "failed", "cancelled"):
                unfinished.discard(event["run"])
        for tick in sorted({*range(schedule["first"], end["until"]), *dealt_with}):
            if dealt_with[tick] != 1:
                yield f"the tick {tick} was started or skipped {dealt_with[tick]} times"
        for seen in record.of("ticked", "restored"):
            if seen["is"] == "ticked":
                tokens[seen["tick"]].add(seen["token"])
            elif schedule["missed"] == "all":  # It makes up for forgotten runs, and doubts their effects.
                tokens.clear()
        yield from (f"the tick {tick} had two runs" for tick, each in tokens.items() if len(each) > 1)


def files_follow_the_journal(record):
    """An attempt finds the file of each step that its agent saw succeed, and none from its own earlier attempts."""
    steps = {seen["site"] for seen in record.of("began") if seen["kind"] == "step"}
    saw, keys = defaultdict(set), defaultdict(set)
    for seen in record.of("began", "saw", "found_files"):
        if seen["is"] == "began":
            keys[seen["site"]].add(seen.get("key"))
        elif seen["is"] == "found_files":
            # With another key it is another call, and the first one's outcome has kept its file.
            if seen["site"] in seen["files"] and len(keys[seen["site"]]) == 1:
                yield f"{seen['attempt']} found what an earlier attempt of {seen['site']} had written"
            lost = saw[seen["execution"]].difference(seen["files"])
            yield from (f"{seen['attempt']} did not find what {site} had written" for site in sorted(lost))
        elif seen["site"] in steps and not seen.get("failed") and not seen.get("inner"):
            saw[seen["execution"]].add(seen["site"])


def limits_are_kept(record):
    """No more calls go than a limit allows, and a call that was told to slow down waits as long as it was told."""
    for limit in record.of("limiting"):
        if limit["unit"] == "rate":
            yield from _calls_too_close(record, limit)
        else:
            yield from _too_many_at_once(record, limit)
    told = {}
    for seen in record.of("slowed", "began", "died", "cut_off", "restored"):
        if seen["is"] == "slowed":
            told[seen["site"]] = seen["at"] + seen["retry_after"]
        elif seen["is"] != "began":
            told.clear()  # The store may not have heard.
        elif seen["at"] < told.pop(seen["site"], 0):
            yield f"{seen['site']} went again before its Retry-After"


def _too_many_at_once(record, limit):
    """A worker that has lost its runs has lost their slots, and so has a thread that was given up on."""
    flying, excused, counted = {}, set(), "run" if limit["unit"] == "runs" else "attempt"
    for seen in record.of("began", "ended", "died", "cut_off"):
        if seen["is"] == "ended":
            flying.pop(seen["attempt"], None)
        elif seen["is"] != "began":
            excused.add(seen["process"])
        elif _covers(limit["scope"], seen) and not seen.get("outer") and not seen.get("lingers"):
            flying[seen["attempt"]] = seen
            at_once = {each[counted] for each in flying.values() if each["process"] not in excused}
            if len(at_once) > limit["most"]:
                yield f"{seen['site']} made {len(at_once)} at once, over a limit of {limit['most']}"


def _calls_too_close(record, limit):
    """Up to the first fault of the store, after which a call may start long after it was let through."""
    times = []
    for seen in record.of("began", "disruption"):
        if seen.get("what") in (
            "freeze",
            "isolate",
            "outage",
            "fail_commits",
            "lose_replies",
            "delay_reply",
            "restore",
        ):
            return
        if seen["is"] == "began" and _covers(limit["scope"], seen):
            times.append(seen["at"])
            if len(times) > limit["most"] and times[-1] - times[-1 - limit["most"]] < 1 - JITTER_S:
                yield f"{seen['site']} was over a limit of {limit['most']} a second"


def check(record):
    """What is wrong, by the name of the checker that found it. Empty if nothing is."""
    found = {
        checker.__name__: list(checker(record))
        for checker in (
            *PROMISES,
            every_run_ends,
            early_validations_are_up_to_date,
            runs_take_turns_at_a_lock,
            each_tick_starts_one_run_or_is_skipped,
            files_follow_the_journal,
            limits_are_kept,
        )
    }
    return {name: faults for name, faults in found.items() if faults}


def _covers(scope, began):
    return all(began.get(field) == value for field, value in scope.items())


def _under_the_key_of(earlier, again):
    return again["key"] == earlier["key"] and again["at"] - earlier["at"] < (again.get("idempotent_s") or 0)


def _killed(record):
    cancelled = {seen["run"] for seen in record.of("cancelling")}
    for run, status in record.stored.statuses.items():
        if status == "failed" or (status == "cancelled" and run not in cancelled):
            yield run, status


def _left_behind(record):
    """The attempts of steps that were still in flight when a call around them returned or raised."""
    attempts, over, left = {}, set(), set()
    for seen in record.of("began", "ended"):
        began = attempts.setdefault(seen["attempt"], seen)
        if seen is began:
            over.discard((began["process"], began["site"]))
            continue
        if any((began["process"], site) in over for site in began.get("within", ())):
            left.add(seen["attempt"])
        if seen["how"] != "cancelled":
            over.add((began["process"], began["site"]))
    return left


def _calls_cut_off(record):
    flying, drained_at, cancelled, cut_off, interrupting = {}, {}, set(), set(), 0
    exposed, left_behind = set(), _left_behind(record)
    for seen in record.of("began", "ended", "stopping", "interrupting", "interrupted", "cancelling", "cut_off"):
        if seen["is"] == "began":
            flying[seen["attempt"]] = seen
        elif seen["is"] == "stopping":
            drained_at.setdefault(seen["process"], seen["at"] + seen["drain_s"])
        elif seen["is"] == "interrupting":
            interrupting += 1
        elif seen["is"] == "interrupted":
            interrupting -= 1
            exposed |= flying.keys()  # Their worker may hear of the hold before it hears that it is lifted.
        elif seen["is"] == "cancelling":
            cancelled.add(seen["run"])
        elif seen["is"] == "cut_off":
            cut_off.add(seen["process"])
        elif (began := flying.pop(seen["attempt"])) and seen["how"] == "cancelled":
            interrupted = interrupting or seen["attempt"] in exposed
            asked_for = began["kind"] == "step" and (interrupted or began["run"] in cancelled or began.get("lingers"))
            too_slow = seen["at"] >= drained_at.get(began["process"], float("inf"))
            fenced = began.get("outer") and began["process"] in cut_off  # Having lost its run, it passes no gate.
            if not (asked_for or too_slow or fenced or seen["attempt"] in left_behind or began.get("cuttable")):
                yield f"{began['site']} was cancelled in flight"
    dead = {seen["process"] for seen in record.of("died")}
    for began in flying.values():
        if began["process"] not in dead and not began.get("lingers"):
            yield f"{began['site']} began and never ended, although its process was not killed"


def _effects_doubled_or_lost(record):
    receipts, seen_at = defaultdict(list), {seen["site"]: seen for seen in record.of("saw")}
    for seen in record.of("happened"):
        receipts[seen["site"]].append(seen["receipt"])
    yield from (f"{site} was doubled: {each}" for site, each in receipts.items() if len(each) > 1)
    effects = {seen["site"] for seen in record.of("began") if seen["kind"] == "effect" and not seen.get("outer")}
    for site, seen in seen_at.items():
        if site in effects and receipts[site][:1] != ([] if seen.get("failed") else [seen["value"]]):
            yield f"{site} was lost: the agent has {seen['value']} and the world {receipts[site]}"
    for owed in record.of("owed"):
        if owed["site"] not in seen_at and record.stored.statuses.get(owed["run"]) == "done":
            yield f"{owed['site']} was lost: {owed['run']} is done without it"


def _recorded_calls_run_again(record):
    """An execution that lost its run while frozen may still begin what it had been cleared for."""
    numbers, delivered = {}, defaultdict(dict)
    for seen in record.of("executing", "saw", "began", "repeating"):
        if seen["is"] == "executing":
            numbers[seen["execution"]] = len(numbers)
        elif seen["is"] == "repeating":
            delivered[seen["run"]].clear()
        elif seen["is"] == "saw":
            if not seen.get("inner"):
                delivered[seen["run"]].setdefault(seen["site"], numbers[seen["execution"]])
        elif numbers[seen["execution"]] >= delivered[seen["run"]].get(seen["site"], len(numbers)):
            yield f"{seen['site']} ran again after its outcome was delivered"


def _finished_steps_run_again(record):
    """Only a worker's death or isolation may cost a step's outcome, and a pause or a drain never."""
    attempts, returned, unlucky, left_behind = {}, defaultdict(dict), set(), _left_behind(record)
    for seen in record.of("began", "ended", "died", "cut_off", "repeating"):
        if seen["is"] in ("died", "cut_off"):
            unlucky.add(seen["process"])
        elif seen["is"] == "repeating":
            returned[seen["run"]].clear()
        elif seen["is"] == "ended":
            began = attempts[seen["attempt"]]
            given_up = began.get("cuttable") or seen.get("forgotten") or seen["attempt"] in left_behind
            if seen["how"] == "returned" and began["kind"] == "step" and not given_up:
                returned[began["run"]][began["site"]] = began
        else:
            attempts[seen["attempt"]] = seen
            earlier = returned[seen["run"]].pop(seen["site"], None)
            same = earlier is not None and earlier.get("call") == seen.get("call")
            if same and not {earlier["process"], seen["process"]} & unlucky:
                yield f"{seen['site']} ran again, although it had returned on a healthy worker"


def _output_doubled_or_lost(record):
    """The simulated agent emits each site whose outcome it has seen, and each attempt emits its own id."""
    rows = [(row["run"], row["source"], json.loads(bytes(row["body"]))["value"]) for row in record.stored.output]
    for (run, source), count in Counter((run, source) for run, source, _ in rows if source).items():
        if count > 1:
            yield f"{run} shows the output of {count} attempts of {source}"
    shown = Counter((run, site) for run, source, site in rows if not source)
    repeating = {seen["run"] for seen in record.of("repeating")}
    yield from (f"{site} was emitted twice" for (run, site), n in shown.items() if n > 1 and run not in repeating)
    last = {seen["run"]: seen["execution"] for seen in record.of("executing")}
    whole = {run for run, status in record.stored.statuses.items() if status == "done"}
    whole -= {seen["run"] for seen in record.of("pruning")}
    for seen in record.of("saw"):
        if seen.get("emitted") and seen["run"] in whole and seen["execution"] == last[seen["run"]]:  # noqa: SIM102
            if (seen["run"], seen["site"]) not in shown:
                yield f"what was emitted at {seen['site']} is lost"


def _failures_made_up(record):
    attempts = {seen["attempt"]: seen for seen in record.of("began")}
    real = Counter()
    for seen in record.of("ended"):
        began = attempts[seen["attempt"]]
        real[began["run"]] += seen["how"] in ("raised", "declined") or bool(began.get("cuttable"))
    for run, journal in record.stored.journals.items():
        if (counted := sum(entry["is"] == "failed" for entry in journal)) > real[run]:
            yield f"{run} was charged {counted} failed attempts, and had {real[run]}"
