-- The tables and functions of a Postgres store. It runs in the store's schema, when that is new or
-- in an earlier format, so every statement must be fit to run again.
--
-- An index entry holds under 3 KB, so a long name is cut and given a digest; `whole_…` then has it.

CREATE TABLE IF NOT EXISTS store_format (version integer NOT NULL);
CREATE TABLE IF NOT EXISTS leases (node text PRIMARY KEY, ends timestamptz NOT NULL);
CREATE TABLE IF NOT EXISTS fields (
    key bytea, field bytea, value bytea NOT NULL, whole_key bytea, whole_field bytea,
    PRIMARY KEY (key, field)
);
CREATE TABLE IF NOT EXISTS entries (key bytea, seq bigint, data bytea, PRIMARY KEY (key, seq));
CREATE TABLE IF NOT EXISTS members (
    key bytea, member bytea, at bigint NOT NULL, ends timestamptz, whole_member bytea,
    PRIMARY KEY (member, key)
);
-- Its condition always holds. It keeps a search for one member from reading a whole key here.
CREATE INDEX IF NOT EXISTS members_at ON members (key, at, member) WHERE at >= 0;
CREATE INDEX IF NOT EXISTS members_ends ON members (ends) WHERE ends IS NOT NULL;
CREATE TABLE IF NOT EXISTS expiries (key bytea PRIMARY KEY, ends timestamptz NOT NULL);
CREATE INDEX IF NOT EXISTS expiries_ends ON expiries (ends);

-- Whoever writes takes all its locks first, and in one order, so none can deadlock. Each statement
-- after that sees what was committed before it. Keys share locks, since the server has few.
CREATE OR REPLACE FUNCTION lock_keys(keys bytea[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('transaction_read_only')::boolean THEN
        RAISE 'the database is read-only';
    ELSIF current_setting('transaction_isolation') != 'read committed' THEN
        RAISE 'transactions must be READ COMMITTED';
    END IF;
    PERFORM pg_advisory_xact_lock('fields'::regclass::integer, shared) FROM (
        SELECT DISTINCT hashtext(encode(key, 'hex')) & 255 FROM unnest(keys) key ORDER BY 1
    ) locks (shared);
END $$;

-- The arrays are the columns of a list of steps: for each change, its guards, writes and 'end'.
-- Returns, for each change, the place from 1 of the guard that refused it, or 0.
CREATE OR REPLACE FUNCTION commit_changes(
    kinds text[], keys bytea[], names bytea[], payloads bytea[], numbers bigint[],
    lives float8[], whole_keys bytea[], whole_names bytea[]
) RETURNS integer[] LANGUAGE plpgsql AS $$
DECLARE
    step record;
    place integer := 0;
    refusal integer := 0;
    refusals integer[] := '{}';
    holds boolean;
BEGIN
    PERFORM lock_keys(keys);
    FOR step IN
        SELECT *, clock_timestamp() + make_interval(secs => life) AS ends
        FROM unnest(kinds, keys, names, payloads, numbers, lives, whole_keys, whole_names)
            AS steps (kind, key, name, payload, number, life, whole_key, whole_name)
    LOOP
        place := place + 1;
        holds := true;
        CONTINUE WHEN refusal > 0 AND step.kind != 'end';
        CASE step.kind
        WHEN 'end' THEN
            refusals := refusals || refusal;
            place := 0;
            refusal := 0;
        WHEN 'Set' THEN
            INSERT INTO fields
            VALUES (step.key, step.name, step.payload, step.whole_key, step.whole_name)
            ON CONFLICT (key, field) DO UPDATE SET value = excluded.value
            WHERE fields.value != excluded.value;
        WHEN 'Unset' THEN
            DELETE FROM fields WHERE key = step.key AND field = step.name;
        WHEN 'Add' THEN
            INSERT INTO fields
            VALUES (step.key, step.name, step.number::text::bytea, step.whole_key, step.whole_name)
            ON CONFLICT (key, field) DO UPDATE
            SET value = (encode(fields.value, 'escape')::bigint + step.number)::text::bytea;
        WHEN 'Append' THEN
            INSERT INTO entries VALUES (step.key, step.number, step.payload) ON CONFLICT DO NOTHING;
        WHEN 'Unappend' THEN
            DELETE FROM entries WHERE key = step.key AND seq = step.number;
        WHEN 'Index' THEN
            INSERT INTO members VALUES (step.key, step.name, step.number, step.ends, step.whole_name)
            ON CONFLICT (member, key) DO UPDATE SET at = excluded.at, ends = excluded.ends;
        WHEN 'Unindex' THEN
            DELETE FROM members WHERE key = step.key AND member = step.name;
        WHEN 'Expire' THEN
            DELETE FROM expiries WHERE key = step.key;
            INSERT INTO expiries SELECT step.key, step.ends WHERE step.ends IS NOT NULL;
        WHEN 'Delete' THEN
            PERFORM delete_keys(ARRAY[step.key]);
        WHEN 'Equals' THEN
            holds := step.payload IS NOT DISTINCT FROM (
                SELECT value FROM fields WHERE key = step.key AND field = step.name
            );
        WHEN 'Below' THEN
            holds := step.number > coalesce((
                SELECT encode(value, 'escape')::bigint FROM fields
                WHERE key = step.key AND field = step.name
            ), 0);
        WHEN 'Fewer' THEN
            holds := step.number > (SELECT count(*) FROM fields WHERE key = step.key);
        END CASE;
        IF NOT holds THEN
            refusal := place;
        END IF;
    END LOOP;
    RETURN refusals;
END $$;

CREATE OR REPLACE FUNCTION delete_keys(keys bytea[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM fields WHERE key = ANY (keys);
    DELETE FROM entries WHERE key = ANY (keys);
    DELETE FROM members WHERE key = ANY (keys) AND at >= 0;
    DELETE FROM expiries WHERE key = ANY (keys);
END $$;

-- Returns whether there may be more. One node at a time does it.
CREATE OR REPLACE FUNCTION remove_some_expired() RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    keys bytea[];
    indexes bytea[];
    names bytea[];
BEGIN
    IF NOT pg_try_advisory_xact_lock('expiries'::regclass::integer, 0) THEN
        RETURN false;
    END IF;
    keys := ARRAY(SELECT key FROM expiries WHERE ends <= now() ORDER BY ends LIMIT 500);
    SELECT array_agg(key), array_agg(member) INTO indexes, names
    FROM (SELECT key, member FROM members WHERE ends <= now() ORDER BY ends LIMIT 500) due;
    PERFORM lock_keys(keys || indexes);
    PERFORM delete_keys(ARRAY(
        SELECT key FROM unnest(keys) due (key)
        WHERE (SELECT ends FROM expiries WHERE expiries.key = due.key) <= now()
    ));
    FOR place IN 1..coalesce(cardinality(names), 0) LOOP
        DELETE FROM members
        WHERE member = names[place] AND key = indexes[place] AND (ends <= now()) IS TRUE;
    END LOOP;
    RETURN greatest(cardinality(keys), cardinality(names)) = 500;
END $$;

-- With no lease, the node leaves. Returns the live nodes.
CREATE OR REPLACE FUNCTION beat(me text, seconds float8) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    lease interval := make_interval(secs => seconds);
BEGIN
    SET LOCAL synchronous_commit = off;
    PERFORM pg_advisory_xact_lock('leases'::regclass::integer, 0);
    -- A node that could not reach the server gives the others, who perhaps could not either, time too.
    IF seconds > 0 AND (SELECT ends < now() + lease / 2 FROM leases WHERE node = me) THEN
        UPDATE leases SET ends = greatest(ends, now() + lease);
    END IF;
    INSERT INTO leases VALUES (me, now() + lease)
    ON CONFLICT (node) DO UPDATE SET ends = excluded.ends;
    DELETE FROM leases WHERE ends <= now();
    RETURN ARRAY(SELECT node FROM leases);
END $$;

-- In this and the next, `place` is that of the key, from 1.
CREATE OR REPLACE FUNCTION get_fields(keys bytea[], names bytea[])
RETURNS TABLE (place bigint, name bytea, payload bytea) LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY SELECT ordinality, coalesce(whole_field, field), value
    FROM unnest(keys) WITH ORDINALITY wanted (key) JOIN fields USING (key)
    WHERE names = '{}' OR field = ANY (names);
END $$;

CREATE OR REPLACE FUNCTION read_logs(keys bytea[], afters bigint[], most integer)
RETURNS TABLE (place bigint, number bigint, payload bytea) LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY SELECT ordinality, seq, data
    FROM unnest(keys, afters) WITH ORDINALITY wanted (key, after), LATERAL (
        SELECT seq, data FROM entries WHERE key = wanted.key AND seq > after ORDER BY seq LIMIT most
    ) page;
END $$;

CREATE OR REPLACE FUNCTION read_index(wanted bytea, after_at bigint, after bytea, most integer)
RETURNS TABLE (number bigint, name bytea) LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY SELECT at, coalesce(whole_member, member) FROM members
    WHERE key = wanted AND at >= 0 AND (at, member) < (after_at, after)
    ORDER BY at DESC, member DESC LIMIT most;
END $$;

CREATE OR REPLACE FUNCTION read_keys(after bytea)
RETURNS TABLE (name bytea, life float8) LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY SELECT coalesce(whole_key, key), (
        SELECT extract(epoch FROM greatest(ends, now()) - now())::float8
        FROM expiries WHERE expiries.key = found.key
    ) FROM (
        SELECT DISTINCT ON (key) key, whole_key FROM fields WHERE key >= after ORDER BY key LIMIT 500
    ) found;
END $$;

-- What the gateway calls finds its tables, and keeps to their indexes: a plan is made once for a
-- connection, perhaps while they are empty. These settings end with the call, which suits a pooler.
DO $$
DECLARE
    called text;
BEGIN
    FOREACH called IN ARRAY ARRAY[
        'commit_changes', 'remove_some_expired', 'beat', 'get_fields', 'read_logs', 'read_index', 'read_keys'
    ] LOOP
        EXECUTE format(
            'ALTER FUNCTION %I SET search_path FROM CURRENT SET lock_timeout = 4000 SET jit = off'
            ' SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_sort = off'
            ' SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off',
            called
        );
    END LOOP;
END $$;
