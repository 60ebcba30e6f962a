-- Roles, and tokens that can be told apart.

CREATE TYPE account_role AS ENUM ('viewer', 'operator', 'admin');

ALTER TABLE account
    ADD role account_role NOT NULL DEFAULT 'admin',
    ADD first_name text,
    ADD last_name text,
    ADD email text,
    ADD created_at timestamptz NOT NULL DEFAULT now(),
    ADD last_login_at timestamptz;
ALTER TABLE account ALTER role DROP DEFAULT;
CREATE UNIQUE INDEX account_by_lower_name ON account (lower(name));

ALTER TABLE token
    ADD id bigint GENERATED ALWAYS AS IDENTITY UNIQUE,
    ADD kind text NOT NULL DEFAULT 'login' CHECK (kind IN ('api', 'login', 'session', 'home')),
    ADD name text,
    ADD role account_role,  -- the most that it may do; without one it follows its account
    ADD created_at timestamptz NOT NULL DEFAULT now(),
    ADD last_used_at timestamptz,
    ALTER account DROP NOT NULL,
    ALTER expires_at DROP NOT NULL;

-- So far a login has lasted a day, and a home's token a century.
UPDATE token SET kind = 'home', account = NULL, role = 'admin', expires_at = NULL
WHERE expires_at > now() + interval '10 years';

ALTER TABLE token
    ALTER kind DROP DEFAULT,
    ADD CHECK ((kind = 'home') = (account IS NULL)),
    ADD CHECK ((kind IN ('api', 'home')) = (role IS NOT NULL));
CREATE INDEX token_by_account ON token (account, kind);
CREATE INDEX token_by_expiry ON token (expires_at);
