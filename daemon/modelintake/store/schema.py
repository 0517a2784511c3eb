"""The ledger's tables. Each format's script upgrades the one before, and a new ledger runs them all."""

FORMAT_1 = """
    CREATE TABLE events (
        seq INTEGER PRIMARY KEY, kind TEXT NOT NULL, intake INTEGER, body TEXT NOT NULL, hash TEXT NOT NULL);
    CREATE INDEX events_by_intake ON events (intake);
    CREATE INDEX events_by_kind ON events (kind);
    CREATE TRIGGER events_stay BEFORE DELETE ON events BEGIN SELECT RAISE(ABORT, 'append only'); END;
    CREATE TRIGGER events_hold BEFORE UPDATE ON events BEGIN SELECT RAISE(ABORT, 'append only'); END;

    -- `mark` sums up the files, the policy and the trust. It is set once every model has a verdict.
    CREATE TABLE deliveries (id INTEGER PRIMARY KEY, time TEXT NOT NULL, source TEXT NOT NULL, mark TEXT);
    CREATE INDEX deliveries_by_mark ON deliveries (mark);

    -- The latest decision on each intake. The earlier ones are events.
    CREATE TABLE intakes (
        id INTEGER PRIMARY KEY, delivery INTEGER NOT NULL REFERENCES deliveries, digest TEXT,
        verdict TEXT NOT NULL, waiting INTEGER NOT NULL, release TEXT, result TEXT NOT NULL, facts TEXT);
    CREATE INDEX intakes_by_delivery ON intakes (delivery);
    CREATE INDEX intakes_by_digest ON intakes (digest);
    CREATE INDEX intakes_by_verdict ON intakes (waiting, verdict);

    CREATE TABLE models (digest TEXT PRIMARY KEY, damaged INTEGER NOT NULL, model TEXT NOT NULL);
    CREATE TABLE model_files (
        digest TEXT NOT NULL REFERENCES models ON DELETE CASCADE, path TEXT NOT NULL, sha256 TEXT NOT NULL,
        PRIMARY KEY (digest, path));
    CREATE INDEX model_files_by_hash ON model_files (sha256);
    CREATE TABLE names (
        name TEXT PRIMARY KEY COLLATE NOCASE,
        current INTEGER REFERENCES intakes, previous INTEGER REFERENCES intakes);

    -- These three outlive a removal, so that an old or revoked model cannot come back as a stranger.
    CREATE TABLE serials (
        name TEXT COLLATE NOCASE, key TEXT, serial TEXT NOT NULL, digest TEXT NOT NULL,
        PRIMARY KEY (name, key));
    CREATE TABLE vouchers (digest TEXT, key TEXT, PRIMARY KEY (digest, key));
    CREATE TABLE withdrawn (digest TEXT PRIMARY KEY);

    CREATE TABLE kept (
        intake INTEGER REFERENCES intakes, area TEXT, sha256 TEXT, size INTEGER NOT NULL,
        PRIMARY KEY (intake, area, sha256));
    CREATE INDEX kept_by_hash ON kept (area, sha256, size);
    -- Files that may have no owner. Only these are ever deleted, so a lost ledger deletes nothing.
    CREATE TABLE strays (area TEXT, name TEXT, PRIMARY KEY (area, name));

    CREATE TABLE registrations (
        runtime TEXT, target TEXT, name TEXT COLLATE NOCASE, registration TEXT NOT NULL,
        PRIMARY KEY (name, runtime, target));
    CREATE TABLE attempts (candidate TEXT PRIMARY KEY, count INTEGER NOT NULL);
    """

FORMAT_2 = """
    -- One digest may have several trees, which differ in their documents. The first is named by the digest.
    ALTER TABLE models RENAME COLUMN digest TO tree;
    ALTER TABLE model_files RENAME COLUMN digest TO tree;
    ALTER TABLE models ADD COLUMN digest TEXT;
    UPDATE models SET digest = tree;
    CREATE INDEX models_by_digest ON models (digest);
    ALTER TABLE intakes ADD COLUMN tree TEXT;
    UPDATE intakes SET tree = digest WHERE verdict = 'accepted';

    -- Each model that was ever seen, so that it is known again under other file names. They outlive a purge.
    CREATE TABLE identities (
        digest TEXT, archive TEXT NOT NULL, content TEXT NOT NULL, PRIMARY KEY (digest, archive));
    CREATE INDEX identities_by_archive ON identities (archive);
    CREATE INDEX identities_by_content ON identities (content);
    CREATE TABLE weight_files (digest TEXT, sha256 TEXT, PRIMARY KEY (digest, sha256));
    CREATE INDEX weight_files_by_hash ON weight_files (sha256);

    -- `kind` is `claimed` by the file `origin`, or else `typed`, `dropped` or `former` by the admin `origin`.
    CREATE TABLE aliases (
        name TEXT COLLATE NOCASE, model TEXT COLLATE NOCASE, kind TEXT NOT NULL, origin TEXT NOT NULL,
        PRIMARY KEY (name, model));
    CREATE INDEX aliases_by_model ON aliases (model);

    -- The name in the signed manifest, which all of a package's variants share.
    ALTER TABLE serials ADD COLUMN package TEXT COLLATE NOCASE;
    UPDATE serials SET package = name;
    CREATE INDEX serials_by_package ON serials (package);

    -- `trust`: the last change of trust that was recorded and enforced. `policy`: the last that was acted on.
    CREATE TABLE marks (name TEXT PRIMARY KEY, value TEXT NOT NULL);
    """

SCRIPTS = (FORMAT_1, FORMAT_2)
VERSION = len(SCRIPTS)
