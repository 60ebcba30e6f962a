-- Secrets that history may hold and that no variable or connection tells of: those that a task gave to
-- mask_secret, and those that were since changed or deleted. Writers take turns, so ids are in commit order.
CREATE TABLE remembered_secret (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    fingerprint text NOT NULL UNIQUE, -- a keyed hash, since no two encryptions of a value are alike
    sealed text NOT NULL,
    seen_at timestamptz NOT NULL DEFAULT now() -- when it was last used, or found in history
);
