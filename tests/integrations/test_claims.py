"""Each "Yes" in the integration pages' tables is backed by tests that are named here."""

import re
from pathlib import Path

HERE = Path(__file__).parent
PAGES = HERE.parents[1] / "docs" / "guides" / "integrations"

SDKS = "openai anthropic"
FRAMEWORKS = "pydantic_ai openai_agents langgraph"
PAUSES = """test_a_pause_and_a_new_process_at_every_boundary_repeat_nothing
    test_an_added_request_never_takes_a_recorded_answer test_a_released_run_resumes_with_no_request_sent_again"""
SPEND = """test_real_usage_is_charged_once_with_cached_tokens_at_their_own_price
    test_a_budget_trips_before_the_request_that_it_has_no_room_for test_a_model_with_no_price_is_reported_and_not_free
    test_every_usage_field_is_counted_or_has_a_reason_not_to_be test_an_unwrapped_sub_agents_spend_stops_at_the_cap"""
NEVER_DOUBLED = """test_a_kill_mid_tool_leaves_the_run_in_doubt_until_a_person_says_what_happened
    test_an_unknown_outcome_is_not_handed_to_the_model_to_try_again"""
REVIEWED = f"{NEVER_DOUBLED} test_a_reviewed_tool_runs_once_it_is_approved"
APPROVAL = "test_the_frameworks_own_approval_arrives_in_the_inbox"
TOLD = "test_errors_meant_for_the_model_reach_it"
BAD_ARGUMENTS = "test_arguments_that_do_not_fit_go_back_to_the_model"
CHANGES = "test_a_later_tool_sees_what_an_earlier_one_changed_before_a_park"
NESTED = """test_a_run_parks_inside_a_sub_agent test_a_tools_review_follows_it_into_a_sub_agent
    test_a_pause_inside_an_unwrapped_sub_agent_repeats_nothing_and_its_tools_keep_their_kind"""
EVERY_BOUNDARY = "test_a_pause_at_every_boundary_changes_no_request_and_repeats_no_tool"
KILLED = "test_a_kill_ends_the_program_and_repeats_only_what_was_cut_off_and_is_a_step"
SIGNED = "test_a_signed_request_reaches_the_server_as_it_was_signed"

# The pages, the promise as their tables word it, and its tests.
CLAIMS = [
    (FRAMEWORKS, "Pauses between model and tool calls, and no answered request is sent again", PAUSES),
    ("anthropic", "Pauses between requests and tools, and no answered request is sent again", PAUSES),
    ("openai", "Pauses between requests, and no answered request is sent again", PAUSES),
    ("mcp", "Pauses between calls, and no answered request is sent again",
     "test_a_pause_and_a_new_process_at_every_boundary_repeat_nothing test_a_replay_needs_no_server"),
    (FRAMEWORKS, "Spend counts against budgets", SPEND),
    (SDKS, "Spend counts against budgets", f"{SPEND} test_whatever_is_billed_is_charged"),
    (f"{SDKS} {FRAMEWORKS}", "Streams are live, recorded and replayed",
     """test_a_stream_reaches_the_caller_live_and_replays_as_a_stream
     test_an_error_inside_a_stream_is_a_failed_attempt_that_retry_sends_again
     test_replaying_is_true_while_the_last_recorded_stream_replays"""),
    (f"{SDKS} {FRAMEWORKS}", "The SDK's retries pass the gate",
     "test_a_hidden_retry_waits_for_a_hold test_hidden_retries_count_against_a_budget"),
    ("openai", "Uploads, batches and deletions are never doubled",
     """test_an_upload_is_an_effect_and_a_listing_is_a_step test_a_deletion_is_an_effect
     test_a_request_that_may_change_something_is_not_sent_again_after_a_500 test_every_post_route_is_classified"""),
    ("anthropic", "Uploads, batches and deletions are never doubled",
     """test_anthropics_uploads_are_effects_and_its_reads_are_steps test_a_deletion_is_an_effect
     test_every_post_route_is_classified"""),
    ("openai", "Signed requests, as to Bedrock, arrive as they were signed", SIGNED),
    ("anthropic", "Signed requests, as from `AnthropicAWS`, arrive as they were signed", SIGNED),

    (FRAMEWORKS, "Tools are never doubled, parallel ones included",
     f"{NEVER_DOUBLED} test_a_tool_in_flight_finishes_while_its_sibling_waits_for_review"),
    ("openai", "Tools are never doubled, and wait for review",
     f"""{REVIEWED} test_an_undecorated_function_that_openais_runner_runs_is_not_repeated
     test_a_decision_on_a_function_of_openais_runner_is_told_to_the_model"""),
    ("anthropic", "The tool runner's tools are never doubled, and wait for review",
     f"{REVIEWED} test_a_tool_that_is_added_to_anthropics_runner_is_gated"),
    ("anthropic", "`ToolError` reaches the model", TOLD),
    ("mcp", "Tools are never doubled",
     f"{NEVER_DOUBLED} test_a_tool_that_acts_and_then_fails_is_in_doubt_and_is_not_called_again"),
    ("mcp", "Rejections and edits are told to the model",
     """test_a_rejection_is_told_to_the_model_in_every_replay
     test_an_edit_is_what_runs_and_is_told_to_the_model_in_every_replay"""),
    ("mcp", "A tool's own errors reach the model", f"{TOLD} test_an_error_that_the_tool_chose_reaches_the_model"),

    ("pydantic_ai", "`requires_approval` and `ApprovalRequired` arrive in the review inbox",
     f"{APPROVAL} test_an_approval_that_a_tool_asks_for_as_it_runs_arrives_in_the_inbox"),
    ("pydantic_ai", "`ModelRetry` and `ToolFailed` reach the model", TOLD),
    ("pydantic_ai", "A run parks inside a sub-agent", NESTED),
    ("pydantic_ai", "What a tool changes in `ctx.deps` or `ctx.usage` is there after a resume",
     f"{CHANGES} test_a_delegates_usage_still_counts_towards_the_request_limit_after_a_park"),

    ("openai_agents", "`needs_approval` arrives in the review inbox", APPROVAL),
    ("openai_agents", "`failure_error_function` speaks to the model", f"{TOLD} {BAD_ARGUMENTS}"),
    ("openai_agents", "A run parks inside a sub-agent",
     f"""{NESTED} test_an_agent_as_a_tool_is_a_step_without_being_declared
     test_a_review_follows_a_tool_to_an_agent_as_a_tool_and_through_a_handoff"""),
    ("openai_agents", "What a tool changes in `ctx.context` or `ctx.usage` is there after a resume",
     f"{CHANGES} test_an_agent_as_a_tool_is_in_the_runs_usage_once_after_a_park"),

    ("langgraph", "`interrupt()` arrives in the review inbox",
     "test_parallel_nodes_each_get_their_own_answer test_a_run_parks_inside_a_tool_that_interrupts"),
    ("langgraph", "`HumanInTheLoopMiddleware` arrives in the review inbox",
     f"{APPROVAL} test_an_edit_is_offered_only_where_the_middleware_allows_it"
     " test_an_edit_is_what_runs_when_the_middleware_asks_for_each_call"),
    ("langgraph", "`ToolException` and bad arguments reach the model", f"{TOLD} {BAD_ARGUMENTS}"),
    ("langgraph", "A run parks inside a subgraph",
     f"""test_a_subgraphs_interrupts_are_questions_and_the_calls_before_them_are_not_repeated
     test_a_node_that_runs_a_graph_and_then_asks_does_not_repeat_that_graphs_calls {NESTED}"""),
    ("langgraph", "An altered checkpoint, or a pending node that has vanished, is refused",
     "test_an_altered_checkpoint_is_refused test_a_pending_node_that_has_vanished_is_refused"),
    ("langgraph", "What a tool changes in `runtime.context` is there after a resume", CHANGES),

    ("langgraph", "A model's text is [live output](../live-output.md)",
     "test_a_chat_shows_each_word_once_and_a_stopped_turn_leaves_the_thread_fit"),
    ("deepagents", "Files are there in the thread's next turn",
     "test_a_thread_keeps_files_and_memories_from_run_to_run_and_after_a_stop"),
    ("deepagents", "Sub-agents are paused, reviewed and counted",
     """test_the_built_in_sub_agent_waits_for_a_tools_review_and_is_counted test_parallel_sub_agents_each_park_and_go_on
     test_options_may_name_a_tool_that_only_a_sub_agent_has"""),
    ("deepagents", "`interrupt_on` arrives in the review inbox",
     "test_interrupt_on_is_a_review_whose_edit_is_what_runs"),
    ("deepagents", "Summaries are made and counted once", "test_a_summary_by_another_model_is_made_and_counted_once"),
    ("deepagents", "Files are there after a resume", "test_files_are_there_after_a_park"),
    ("deepagents", "Long results and old history are moved to files once",
     "test_a_long_result_is_moved_to_a_file_once test_a_summary_by_another_model_is_made_and_counted_once"),
    ("deepagents", "Memory is read once", "test_memory_is_read_once"),
    ("deepagents", "Tools that only read are steps", "test_reading_tools_are_steps_and_a_write_to_disk_is_an_effect"),
    ("deepagents", "A bad path is told to the model", "test_a_bad_path_is_told_to_the_model"),

    ("smolagents", "Pauses between model and tool calls, and no answered request is sent again",
     """test_a_pause_and_a_new_process_at_every_boundary_repeat_nothing
     test_an_agent_that_writes_its_calls_as_code_passes"""),
    ("smolagents", "Tools are never doubled, parallel ones included",
     f"{NEVER_DOUBLED} test_a_tool_in_flight_finishes_while_its_sibling_waits_for_review"),
    ("smolagents", "Spend counts against budgets", SPEND),
    ("smolagents", "Streams are live, recorded and replayed",
     "test_a_stream_reaches_the_caller_live_and_replays_as_a_stream test_a_user_stops_a_turn_in_mid_answer"),
    ("smolagents", "The SDK's retries pass the gate",
     "test_a_hidden_retry_waits_for_a_hold test_its_own_retry_after_a_429_waits_for_a_hold"),
    ("smolagents", "A run parks inside a managed agent",
     """test_a_run_parks_for_a_review_inside_a_managed_agent
     test_a_run_parks_while_one_of_a_managed_agents_parallel_tools_waits_for_review"""),

    ("claude_agent_sdk", "Pauses between model and tool calls, and no answered request is sent again", EVERY_BOUNDARY),
    ("claude_agent_sdk", "Tools are never doubled, parallel ones included", f"{EVERY_BOUNDARY} {KILLED}"),
    ("claude_agent_sdk", "Spend counts against budgets",
     """test_a_budget_stops_a_session_before_the_request_that_it_has_no_room_for
     test_a_summary_of_a_long_conversation_is_metered_and_can_be_paused"""),
    ("claude_agent_sdk", "Permission requests wait in the review inbox",
     "test_a_permission_request_waits_in_the_inbox_with_no_program_running"),
    ("claude_agent_sdk", "The program and its commands die with the worker", KILLED),
    ("claude_agent_sdk", "The worker's key stays out of the program's environment",
     "test_the_key_stays_with_the_worker_and_the_proxy_answers_only_its_session"),
]  # fmt: skip


def test_each_yes_in_the_pages_is_listed_with_its_tests():
    promised = {
        (page.stem, promise)
        for page in PAGES.glob("*.md")
        for promise in re.findall(r"^\| (.+?) \| Yes\b", page.read_text(), re.MULTILINE)
    }
    assert promised == {(page, promise) for pages, promise, tests in CLAIMS if tests for page in pages.split()}


def test_each_listed_test_exists():
    source = "".join(file.read_text() for file in HERE.rglob("test_*.py"))
    listed = {name for _, _, tests in CLAIMS for name in tests.split()}
    assert listed - set(re.findall(r"^def (test_\w+)", source, re.MULTILINE)) == set()
