-- A notifier that was set for every topic hears of the new one too.
UPDATE notifiers SET topics = replace(topics, '"failed"]', '"failed", "silent_worker"]') WHERE topics =
    '["budget", "tripwire", "breaker", "crashes", "lost_commits", "budget_warning", "review", "in_doubt", "refused", "failed"]';

-- A worker asks for these at every change in the store, and may have ten thousand others.
CREATE INDEX runs_woken ON runs (worker) WHERE worker IS NOT NULL AND pokes > 0;
