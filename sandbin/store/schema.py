"""The database's tables, as migration steps. Never change a released step; add a new one.

The SQL works on both SQLite and PostgreSQL, except for BYTES and KEYED, which each backend replaces
with its own spelling.
"""

STEPS = [
    """
    -- One without a name is deleted, and stays only for the rows that its forks need.
    -- Commits before `oldest` have lost rows to compaction.
    CREATE TABLE workspaces (
        id BIGINT PRIMARY KEY, tenant TEXT NOT NULL, name TEXT,
        parent BIGINT, base BIGINT NOT NULL, lineage TEXT NOT NULL,
        head BIGINT NOT NULL, bytes BIGINT NOT NULL, entries BIGINT NOT NULL,
        written_bytes BIGINT NOT NULL, quota_bytes BIGINT NOT NULL,
        settings TEXT NOT NULL, created_at BIGINT NOT NULL,
        fence BIGINT NOT NULL, holder TEXT, lease TEXT,
        oldest BIGINT NOT NULL, compactions BIGINT NOT NULL,
        UNIQUE (tenant, name)
    );
    CREATE INDEX forks ON workspaces (parent);

    CREATE TABLE commits (
        workspace BIGINT NOT NULL, number BIGINT NOT NULL, created_at BIGINT NOT NULL,
        kind TEXT NOT NULL, source TEXT, changed BIGINT NOT NULL,
        bytes BIGINT NOT NULL, entries BIGINT NOT NULL,
        PRIMARY KEY (workspace, number)
    ) KEYED;

    -- A folder ends with a slash, so a subtree is a range. No kind means a tombstone.
    CREATE TABLE versions (
        workspace BIGINT NOT NULL, folder BYTES NOT NULL, name BYTES NOT NULL,
        number BIGINT NOT NULL, version BIGINT NOT NULL,
        kind TEXT, mode BIGINT NOT NULL, size BIGINT NOT NULL, sha256 BYTES,
        modified_ns BIGINT NOT NULL,
        PRIMARY KEY (workspace, folder, name, number)
    ) KEYED;
    -- Every row meets this condition. It keeps a lookup by path from being planned on this index.
    CREATE INDEX versions_by_commit ON versions (workspace, number) WHERE version > 0;
    CREATE INDEX versions_by_content ON versions (sha256) WHERE sha256 IS NOT NULL;
    CREATE INDEX large_versions ON versions (workspace, size) WHERE size > 102400;

    CREATE TABLE contents (
        tenant TEXT NOT NULL, sha256 BYTES NOT NULL, data BYTES NOT NULL,
        PRIMARY KEY (tenant, sha256)
    );
    -- For a search to read them in the order that they are stored in.
    CREATE INDEX contents_by_tenant ON contents (tenant);

    -- A blob's distinct words, each after a newline. Nothing, if there are too many.
    CREATE TABLE words (
        tenant TEXT NOT NULL, sha256 BYTES NOT NULL, data BYTES NOT NULL,
        PRIMARY KEY (tenant, sha256)
    );

    -- Content that no version may name. It stays while its holder lives, and is erased after.
    CREATE TABLE pins (
        batch TEXT NOT NULL, sha256 BYTES NOT NULL, size BIGINT NOT NULL,
        tenant TEXT NOT NULL, holder TEXT NOT NULL,
        PRIMARY KEY (batch, sha256)
    ) KEYED;
    CREATE INDEX pins_by_content ON pins (sha256);

    CREATE TABLE holders (id TEXT PRIMARY KEY, alive_until BIGINT NOT NULL) KEYED;

    CREATE TABLE commands (
        workspace BIGINT NOT NULL, id TEXT NOT NULL, position BIGINT NOT NULL,
        holder TEXT NOT NULL, request TEXT NOT NULL, summary TEXT, output BYTES,
        PRIMARY KEY (workspace, id)
    );
    CREATE INDEX commands_in_order ON commands (workspace, position);

    CREATE TABLE tenants (name TEXT PRIMARY KEY, grants TEXT NOT NULL) KEYED;
    CREATE TABLE tokens (sha256 TEXT PRIMARY KEY, tenant TEXT NOT NULL) KEYED
    """,
    """
    CREATE TABLE issued_keys (sha256 TEXT PRIMARY KEY, created_at BIGINT NOT NULL) KEYED;

    CREATE TABLE permalinks (
        id TEXT PRIMARY KEY, created_at BIGINT NOT NULL, size BIGINT NOT NULL,
        document BYTES NOT NULL
    );
    CREATE INDEX permalinks_by_age ON permalinks (created_at, size);

    -- What came from a data folder, so that moving that again brings back nothing that was deleted.
    CREATE TABLE moved (item TEXT PRIMARY KEY) KEYED
    """,
    """
    -- `state` is what the journal adds up to. Without one, it is worked out again.
    CREATE TABLE agent_sessions (
        id TEXT PRIMARY KEY, tenant TEXT NOT NULL, root TEXT NOT NULL, created_at BIGINT NOT NULL,
        events BIGINT NOT NULL, bytes BIGINT NOT NULL, state TEXT
    );
    CREATE INDEX agent_sessions_by_age ON agent_sessions (tenant, created_at);

    CREATE TABLE journal (
        session TEXT NOT NULL, number BIGINT NOT NULL, size BIGINT NOT NULL, event TEXT NOT NULL,
        PRIMARY KEY (session, number)
    );

    -- `cause` is the event that asked for it. A lane's jobs run in that order, one at a time.
    CREATE TABLE jobs (
        session TEXT NOT NULL, cause BIGINT NOT NULL, tenant TEXT NOT NULL, lane TEXT NOT NULL,
        kind TEXT NOT NULL, program TEXT NOT NULL, attempts BIGINT NOT NULL,
        fence BIGINT NOT NULL, holder TEXT, due_at BIGINT NOT NULL, cancelled BIGINT NOT NULL,
        PRIMARY KEY (session, cause)
    ) KEYED;

    -- Idempotency keys, and the event that each led to.
    CREATE TABLE agent_requests (
        tenant TEXT NOT NULL, sha256 TEXT NOT NULL, fingerprint TEXT NOT NULL,
        session TEXT NOT NULL, event BIGINT NOT NULL,
        PRIMARY KEY (tenant, sha256)
    ) KEYED;
    CREATE INDEX agent_requests_by_session ON agent_requests (session);

    CREATE TABLE connections (
        tenant TEXT NOT NULL, name TEXT NOT NULL, facts TEXT NOT NULL, sealed BYTES,
        PRIMARY KEY (tenant, name)
    )
    """,
    """
    -- From this version on, a command's `output` and a permalink's `document` may be deflated.
    -- A short hash of the caller, whose own permalinks make room first. 0 is for one not known.
    ALTER TABLE permalinks ADD COLUMN owner BIGINT NOT NULL DEFAULT 0
    """,
    """
    -- From this version on, a version's `folder` starts with a slash if it is outside /work, and
    -- the bits of its `mode` above the 16th hold its owner.
    -- An image's content is a hidden workspace, whose id is `record`.
    CREATE TABLE images (
        tenant TEXT NOT NULL, name TEXT NOT NULL, record BIGINT NOT NULL,
        created_at BIGINT NOT NULL, shared BIGINT NOT NULL, trusted BIGINT NOT NULL,
        PRIMARY KEY (tenant, name)
    ) KEYED;
    CREATE INDEX images_by_record ON images (record);

    CREATE TABLE image_users (workspace BIGINT PRIMARY KEY, record BIGINT NOT NULL);
    CREATE INDEX image_users_by_record ON image_users (record)
    """,
    """
    -- One version of a problem. Its content is a hidden workspace, whose id is `record`.
    -- One with no `time_ms` is a draft, whose time limit is still being measured.
    CREATE TABLE problems (
        record BIGINT PRIMARY KEY, tenant TEXT NOT NULL, name TEXT NOT NULL, version TEXT NOT NULL,
        time_ms BIGINT, added_at BIGINT NOT NULL, is_public BIGINT NOT NULL
    );
    CREATE INDEX problems_by_name ON problems (tenant, name)
    """,
    """
    -- From this version on, a content is in the blob store if it has no row in `contents`,
    -- whatever its size. These tenants have stored a blob of 100 KiB or less.
    CREATE TABLE small_blob_tenants (tenant TEXT PRIMARY KEY) KEYED
    """,
]
