-- A notifier that was set for every topic hears of the new one too.
UPDATE notifiers SET topics = replace(topics, '"failed"]', '"failed", "silent_worker"]') WHERE topics =
    '["budget", "tripwire", "breaker", "crashes", "lost_commits", "budget_warning", "review", "in_doubt", "refused", "failed"]';
